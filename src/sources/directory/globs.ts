/**
 * Globs run as a finite automaton, so the time to match grows in step with the path. The glob libraries make regular
 * expressions that backtrack, and each further `*` multiplies their time.
 */
import { UsageError } from '../../common/errors.ts';

/** An escape, a class, a `**` that stands for directories, a run of stars, or one character. */
const TOKENS = /\\.|\[[!^]?\]?[^\]]*\]|(?<=^|[/{,])(?:\*\*\/)+|\*+|./gs;

/** Bounds memory: a few globs have more states than could be kept. */
const MAX_TRANSITIONS = 4096;

export type Matcher = (path: string) => boolean;
type Test = (character: string) => boolean;

/** A place in a glob. One with no test is passed without reading a character. */
interface Position {
  test?: Test;
  readonly next: Position[];
}

/** Every position that the characters read so far can lead to. */
interface State {
  readonly positions: readonly Position[];
  readonly matches: boolean;
  /** By character code, filled in as characters are met. */
  readonly after: (State | undefined)[];
}

/** Whether any glob matches the whole path. `*` and `?` match `/` and leading dots too. */
export function anyGlob(globs: readonly string[]): Matcher {
  const end: Position = { next: [] };
  const automaton = new Automaton(
    globs.map((glob) => compile(glob, end)),
    end,
  );
  return (path) => automaton.matches(path);
}

/** Builds each state when a path first needs it. After that, a character costs one look-up. */
class Automaton {
  private readonly numbers = new Map<Position, number>();
  private readonly states = new Map<string, State>();
  private transitions = 0;
  private start: State;

  constructor(
    private readonly starts: readonly Position[],
    private readonly end: Position,
  ) {
    this.start = this.stateAt(starts);
  }

  matches(path: string): boolean {
    let state = this.start;
    for (let index = 0; index < path.length; index++) {
      if (state.positions.length === 0) return false;
      const code = path.charCodeAt(index);
      state = state.after[code] ??= this.follow(state, String.fromCharCode(code));
    }
    return state.matches;
  }

  private follow({ positions }: State, character: string): State {
    if (++this.transitions % MAX_TRANSITIONS === 0) {
      this.states.clear();
      this.start = this.stateAt(this.starts);
    }
    return this.stateAt(positions.flatMap(({ test, next }) => (test?.(character) ? next : [])));
  }

  private stateAt(entered: readonly Position[]): State {
    const reached = new Set(entered);
    for (const position of reached) {
      if (!this.numbers.has(position)) this.numbers.set(position, this.numbers.size);
      if (!position.test) for (const next of position.next) reached.add(next);
    }
    const [positions, matches] = [[...reached].filter(({ test }) => test), reached.has(this.end)];
    const key = [matches, ...positions.map((position) => this.numbers.get(position)).sort()].join();
    const state = this.states.get(key) ?? { positions, matches, after: [] };
    this.states.set(key, state);
    return state;
  }
}

/** A malformed glob is refused: one that quietly matched nothing would let excluded files be sent and removed. */
function compile(glob: string, end: Position): Position {
  try {
    const start: Position = { next: [] };
    parse(glob, start).next.push(end);
    return start;
  } catch (cause) {
    throw new UsageError(`The glob ${JSON.stringify(glob)} has an unclosed { or a bad [ ] class`, { cause });
  }
}

/** Adds the glob's positions after `start`, and gives the last. */
function parse(glob: string, start: Position): Position {
  const braces: { open: Position; ends: Position[] }[] = [];
  let last = start;
  for (const [token] of glob.matchAll(TOKENS)) {
    const brace = braces.at(-1);
    if (token === '{') {
      last = append([last]);
      braces.push({ open: last, ends: [] });
    } else if (brace && token === ',') {
      brace.ends.push(last);
      last = brace.open;
    } else if (brace && token === '}') {
      braces.pop();
      // Braces with no comma between them are plain text.
      if (brace.ends.length === 0) brace.open.test = testFor('{');
      last = append([...brace.ends, last], brace.ends.length === 0 ? testFor('}') : undefined);
    } else if (token.startsWith('*')) {
      const star = append([last]);
      append([star], testFor('?')).next.push(star);
      last = token.endsWith('/') ? append([last, append([star], testFor('/'))]) : append([star]);
    } else {
      last = append([last], testFor(token));
    }
  }
  if (braces.length > 0) throw new Error('A brace is not closed');
  return last;
}

function append(earlier: readonly Position[], test?: Test): Position {
  const position = { test, next: [] };
  for (const { next } of earlier) next.push(position);
  return position;
}

function testFor(token: string): Test {
  if (token === '?') return () => true;
  if (token.length === 1 || token.startsWith('\\')) return (character) => character === token.at(-1);
  if (/.\[:\w+:\]$/.test(token)) throw new Error('Named classes are not supported');
  const members = new RegExp(token.replace(/^\[!/, '[^').replace(/^(\[\^?)\]/, '$1\\]'));
  return (character) => members.test(character);
}
