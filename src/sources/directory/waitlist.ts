import { Timer } from '../../common/timer.ts';
import { BATCH } from './folder.ts';

/** Paths that each wait the same time, so that the order of insertion is the order in which they fall due. */
export class Waitlist<T> {
  readonly entries = new Map<string, T & { readonly dueAt: number }>();
  private readonly alarm: Timer;
  private serving = false;

  /** `onDue` never rejects. Entries stay listed while it runs, and are then dropped unless it has added them anew. */
  constructor(
    private readonly waitMs: number,
    signal: AbortSignal,
    private readonly onDue: (paths: string[]) => Promise<void>,
    private readonly onServed: () => void,
  ) {
    this.alarm = new Timer(signal, () => void this.serve());
  }

  add(path: string, value: T): void {
    this.entries.delete(path);
    this.entries.set(path, { ...value, dueAt: performance.now() + this.waitMs });
    if (!this.serving) this.alarm.within(this.waitMs);
  }

  private async serve(): Promise<void> {
    this.serving = true;
    const now = performance.now();
    const due = new Map<string, T>();
    for (const [path, entry] of this.entries) {
      if (entry.dueAt > now || due.size === BATCH) break;
      due.set(path, entry);
    }
    await this.onDue([...due.keys()]);
    for (const [path, entry] of due) if (this.entries.get(path) === entry) this.entries.delete(path);
    this.serving = false;
    const [next] = this.entries.values();
    if (next) this.alarm.within(next.dueAt - performance.now());
    this.onServed();
  }
}
