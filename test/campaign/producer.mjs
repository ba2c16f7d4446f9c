// Makes each file system call that it is sent, until its caller ends.
import { log } from 'node:console';
import fs from 'node:fs';
import { receive, send } from './pipes.mjs';

log('ready');
const [calls, answers] = [fs.openSync('calls', 'r'), fs.openSync('answers', 'w')];
for (;;) {
  const [name, args] = receive(calls);
  try {
    send(answers, { result: fs[name](...args) });
  } catch ({ code, message }) {
    send(answers, { failure: { code, message } });
  }
}
