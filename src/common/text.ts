import { closest } from 'fastest-levenshtein';

/** Makes control characters visible, so that a file name cannot forge a log line or drive a terminal. */
export function printable(text: string): string {
  return text.replace(/\p{Cc}/gu, (character) => `\\x${character.charCodeAt(0).toString(16).padStart(2, '0')}`);
}

/** The choice that a misspelt word most likely stands for. */
export function nearest(word: string, choices: string[]): string {
  const lowered = choices.map((choice) => choice.toLowerCase());
  return choices[lowered.indexOf(closest(word.toLowerCase(), lowered))] ?? '';
}
