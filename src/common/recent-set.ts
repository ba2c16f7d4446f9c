/** A set that forgets its oldest members, beyond a count or an age. */
export class RecentSet {
  /** When each was added, on the monotonic clock. The oldest is first. */
  private readonly addedAt = new Map<string, number>();

  constructor(
    private readonly most: number,
    private readonly forMs = Infinity,
  ) {}

  has(member: string): boolean {
    const addedAt = this.addedAt.get(member);
    return addedAt !== undefined && performance.now() - addedAt < this.forMs;
  }

  /** Returns the member that had to make way, if one did. */
  add(member: string): string | undefined {
    this.addedAt.delete(member);
    if (this.addedAt.set(member, performance.now()).size <= this.most) return undefined;
    const [oldest = ''] = this.addedAt.keys();
    this.addedAt.delete(oldest);
    return oldest;
  }
}
