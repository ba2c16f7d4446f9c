import { onAbort } from '../common/wait.ts';
import { Fault, Interrupted } from '../engine/destination.ts';
import { Traffic, type Track } from '../net/traffic.ts';

/** Routers and servers drop an idle connection silently, so we close it first. */
const IDLE_MS = 20_000;
const TICK_MS = 100;

export interface Connection {
  readonly closed: boolean;
  close(): void;
}

/** A user of a connection, such as an `Upload`. */
export interface Caller {
  readonly signal: AbortSignal;
  alive(): void;
}

interface Member<Conn> {
  readonly connection: Conn;
  readonly users: Set<Caller>;
  usedAt: number;
  /** One user timed out on it. The others may finish, but it gets no new users. */
  retired: boolean;
}

interface Waiter<Conn> {
  resolve(member: Member<Conn>): void;
  reject(error: unknown): void;
}

/** Logged-in connections to one server. It logs in one at a time, so a wrong password is not tried for each file. */
export class Pool<Conn extends Connection> {
  readonly traffic = new Traffic();
  private readonly members = new Set<Member<Conn>>();
  private readonly waiters = new Map<Caller, Waiter<Conn>>();
  private connecting: AbortController | undefined;
  private timer: NodeJS.Timeout | undefined;
  /** The server refused a connection beyond this many. */
  private allowed = Infinity;

  constructor(
    private readonly connect: (signal: AbortSignal, track: Track) => Promise<Conn>,
    private readonly limits: { readonly connections: number; readonly usersEach: number },
  ) {}

  async use<Result>(caller: Caller, work: (connection: Conn) => Promise<Result>): Promise<Result> {
    const { signal } = caller;
    signal.throwIfAborted();
    const ignoreAbort = onAbort(signal, () => this.withdraw(caller));
    const member = await new Promise<Member<Conn>>((resolve, reject) => {
      this.waiters.set(caller, { resolve, reject });
      this.dispatch();
    }).finally(ignoreAbort);
    try {
      signal.throwIfAborted();
      caller.alive();
      return await work(member.connection);
    } finally {
      member.retired ||= timedOut(signal);
      member.usedAt = performance.now();
      member.users.delete(caller);
      if (member.users.size === 0 && member.retired) member.connection.close();
      this.dispatch();
    }
  }

  close(): void {
    clearInterval(this.timer);
    this.connecting?.abort(new Fault('outage', 'The destination was closed'));
    for (const { connection } of this.members) connection.close();
  }

  private dispatch(): void {
    for (const member of this.members) if (member.connection.closed) this.members.delete(member);
    const usable = [...this.members].filter(({ retired }) => !retired);
    if (usable.length === 0) this.allowed = Infinity;
    let wantsMore = false;
    for (const [caller, waiter] of this.waiters) {
      const [member] = usable.sort((a, b) => a.users.size - b.users.size);
      wantsMore ||= member?.users.size !== 0;
      if (!member || member.users.size >= this.limits.usersEach) break;
      member.users.add(caller);
      this.waiters.delete(caller);
      waiter.resolve(member);
    }
    if (wantsMore && !this.connecting && usable.length < Math.min(this.allowed, this.limits.connections)) {
      void this.grow();
    }
  }

  private async grow(): Promise<void> {
    const { signal } = (this.connecting = new AbortController());
    const hadOthers = this.members.size > 0;
    let member: Member<Conn> | undefined;
    // Until it has logged in, a connection works for all who wait.
    const signals = (): AbortSignal[] => [...(member?.users ?? this.waiters.keys())].map((caller) => caller.signal);
    try {
      const connection = await this.connect(signal, (socket) => this.traffic.track(socket, signals));
      this.members.add((member = { connection, users: new Set(), usedAt: performance.now(), retired: false }));
      this.timer ??= setInterval(() => this.tick(), TICK_MS).unref();
      if (signal.aborted) connection.close();
    } catch (error) {
      if (hadOthers && this.hasUsable()) this.allowed = this.members.size;
      else if (!(signal.reason instanceof Interrupted)) {
        for (const waiter of this.waiters.values()) waiter.reject(signal.reason ?? error);
        this.waiters.clear();
      }
    }
    this.connecting = undefined;
    this.dispatch();
  }

  private withdraw(caller: Caller): void {
    this.waiters.get(caller)?.reject(caller.signal.reason);
    this.waiters.delete(caller);
    if (!this.hasUsable() && (this.waiters.size === 0 || timedOut(caller.signal))) {
      this.connecting?.abort(caller.signal.reason);
    }
  }

  private hasUsable(): boolean {
    return [...this.members].some(({ connection, retired }) => !connection.closed && !retired);
  }

  private tick(): void {
    // Keep waiting callers from timing out as stalled. The callers that hold the connections have their own time-outs.
    if (this.hasUsable()) for (const caller of this.waiters.keys()) caller.alive();
    for (const { connection, users, usedAt } of this.members) {
      if (users.size === 0 && performance.now() - usedAt > IDLE_MS) connection.close();
    }
    this.dispatch();
    if (this.members.size > 0) return;
    clearInterval(this.timer);
    this.timer = undefined;
  }
}

function timedOut(signal: AbortSignal): boolean {
  return signal.aborted && !(signal.reason instanceof Interrupted);
}
