import type { Command } from 'commander';
import { UsageError } from '../common/errors.ts';

interface OptionalChoice {
  readonly flag: string;
  /** The first is meant if none is named. */
  readonly choices: readonly [string, ...string[]];
  readonly description: string;
}

/**
 * Adds options whose value may be left out. Commander would take whatever word follows as the value, even an argument
 * such as SRC. Here only one of the choices is taken.
 */
export function addOptionalChoices(command: Command, options: readonly OptionalChoice[]): void {
  for (const option of options) {
    const { flag, choices, description } = option;
    command.option(`${flag} [${choices.join('|')}]`, `${description} (${choices[0]} if none is named)`, (word) => {
      if (!isChoice(option, word)) throw refusal(option, word);
      return word;
    });
  }

  const passedOver = new Map<string | undefined, OptionalChoice>();
  const parse = command.parseOptions.bind(command);
  command.parseOptions = (args) =>
    parse(
      args.map((word, index) => {
        const option = options.find(({ flag }) => flag === word);
        if (!option || isChoice(option, args[index + 1]) || args.slice(0, index).includes('--')) return word;
        passedOver.set(args[index + 1], option);
        return `${word}=${option.choices[0]}`;
      }),
    );

  // With an argument too many, a word that was passed over was probably meant as a value.
  command.allowExcessArguments().hook('preAction', ({ args, registeredArguments: { length } }) => {
    if (args.length <= length) return;
    for (const word of args) {
      const option = passedOver.get(word);
      if (option && /^\w+$/.test(word)) throw refusal(option, word);
    }
    throw new UsageError(`Too many arguments: ${command.name()} takes ${length}, and got ${args.length}`);
  });
}

function isChoice({ choices }: OptionalChoice, word = ''): boolean {
  return choices.includes(word.toLowerCase());
}

function refusal({ flag, choices }: OptionalChoice, word: string): UsageError {
  return new UsageError(`${flag} takes ${choices.join(' or ')}, not "${word}"`);
}
