import { onAbort } from '../common/abort.ts';
import { Fault } from '../engine/destination.ts';
import { Interrupted } from '../engine/transfer/attempt.ts';

/** Routers and servers forget a quiet connection without telling us, so we hang up first. */
const IDLE_MS = 20_000;
const TICK_MS = 100;

export interface Connection {
  readonly closed: boolean;
  close(): void;
}

/** Whoever needs a connection. An Upload is one. */
export interface Caller {
  readonly signal: AbortSignal;
  alive(): void;
}

interface Member<Link> {
  readonly link: Link;
  users: number;
  usedAt: number;
  /** It went silent on one user. The others may finish, but it gets no more. */
  retired: boolean;
}

interface Waiter<Link> {
  resolve(member: Member<Link>): void;
  reject(error: unknown): void;
}

/** Logged-in connections to one server. It logs in one at a time, so a wrong password is not tried for each file. */
export class Pool<Link extends Connection> {
  private readonly members = new Set<Member<Link>>();
  private readonly waiters = new Map<Caller, Waiter<Link>>();
  private connecting: AbortController | undefined;
  private timer: NodeJS.Timeout | undefined;
  /** The server refused a connection beyond this many. */
  private allowed = Infinity;

  constructor(
    private readonly connect: (signal: AbortSignal) => Promise<Link>,
    private readonly limits: { readonly connections: number; readonly usersEach: number },
  ) {}

  async use<Result>(caller: Caller, work: (link: Link) => Promise<Result>): Promise<Result> {
    const { signal } = caller;
    signal.throwIfAborted();
    const ignoreAbort = onAbort(signal, () => this.withdraw(caller));
    const member = await new Promise<Member<Link>>((resolve, reject) => {
      this.waiters.set(caller, { resolve, reject });
      this.serve();
    }).finally(ignoreAbort);
    try {
      signal.throwIfAborted();
      caller.alive();
      return await work(member.link);
    } finally {
      member.retired ||= timedOut(signal);
      member.usedAt = performance.now();
      if (--member.users === 0 && member.retired) member.link.close();
      this.serve();
    }
  }

  close(): void {
    clearInterval(this.timer);
    this.connecting?.abort(new Fault('outage', 'The destination was closed'));
    for (const { link } of this.members) link.close();
  }

  private serve(): void {
    for (const member of this.members) if (member.link.closed) this.members.delete(member);
    const usable = [...this.members].filter(({ retired }) => !retired);
    if (usable.length === 0) this.allowed = Infinity;
    let crowded = false;
    for (const [caller, waiter] of this.waiters) {
      const [member] = usable.sort((a, b) => a.users - b.users);
      crowded ||= member?.users !== 0;
      if (!member || member.users >= this.limits.usersEach) break;
      member.users++;
      this.waiters.delete(caller);
      waiter.resolve(member);
    }
    if (crowded && !this.connecting && usable.length < Math.min(this.allowed, this.limits.connections)) {
      void this.grow();
    }
  }

  private async grow(): Promise<void> {
    const { signal } = (this.connecting = new AbortController());
    const hadOthers = this.members.size > 0;
    try {
      const link = await this.connect(signal);
      this.members.add({ link, users: 0, usedAt: performance.now(), retired: false });
      this.timer ??= setInterval(() => this.tick(), TICK_MS).unref();
      if (signal.aborted) link.close();
    } catch (error) {
      if (hadOthers && this.working()) this.allowed = this.members.size;
      else if (!(signal.reason instanceof Interrupted)) {
        for (const waiter of this.waiters.values()) waiter.reject(signal.reason ?? error);
        this.waiters.clear();
      }
    }
    this.connecting = undefined;
    this.serve();
  }

  private withdraw(caller: Caller): void {
    this.waiters.get(caller)?.reject(caller.signal.reason);
    this.waiters.delete(caller);
    if (!this.working() && (this.waiters.size === 0 || timedOut(caller.signal))) {
      this.connecting?.abort(caller.signal.reason);
    }
  }

  private working(): boolean {
    return [...this.members].some(({ link, retired }) => !link.closed && !retired);
  }

  private tick(): void {
    // Waiting for a turn is not silence: those who hold the connections have time limits of their own.
    if (this.working()) for (const caller of this.waiters.keys()) caller.alive();
    for (const { link, users, usedAt } of this.members) {
      if (users === 0 && performance.now() - usedAt > IDLE_MS) link.close();
    }
    this.serve();
    if (this.members.size > 0) return;
    clearInterval(this.timer);
    this.timer = undefined;
  }
}

function timedOut(signal: AbortSignal): boolean {
  return signal.aborted && !(signal.reason instanceof Interrupted);
}
