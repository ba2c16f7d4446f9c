import { spawn } from 'node:child_process';
import { once } from 'node:events';

/** Runs a script that answers each message with one of its own. `under` is a command that runs Node. */
export function startWorker(script: string, under: string[] = []) {
  const [program, ...args] = [...under, process.execPath, '--import', 'tsx', script];
  const child = spawn(program, args, { stdio: ['ignore', 'inherit', 'inherit', 'ipc'], serialization: 'advanced' });
  const exited = once(child, 'exit');
  const waiting: ((answer: never) => void)[] = [];
  child.on('message', (answer) => waiting.shift()!(answer as never));

  return {
    ask<Answer>(message: object) {
      child.send(message);
      const died = exited.then(() => Promise.reject(new Error(`${script} ended unexpectedly.`)));
      return Promise.race([new Promise<Answer>((resolve) => waiting.push(resolve)), died]);
    },
    /** The script must end when it is disconnected, as it also is when this process ends. */
    async stop() {
      if (child.connected) child.disconnect();
      await exited;
    },
  };
}
