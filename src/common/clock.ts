/**
 * Whether the wall clock is set. A device without a clock battery starts in the past, until it reaches a time server.
 */
export function isPlausible(epochMs: number): boolean {
  return epochMs > Date.UTC(2025, 0);
}
