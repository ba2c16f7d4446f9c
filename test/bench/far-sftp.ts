/** The process that runs OpenSSH on the far side of a shaped link. */
import { once } from 'node:events';
import { debian } from '../support/debian.ts';
import { OPENSSH, startOpenSsh } from '../support/openssh.ts';
import { run } from '../support/processes.ts';
import { FAR_HOST } from '../support/shaped-link.ts';

await once(process, 'message');
const server = await startOpenSsh(await debian(OPENSSH));

async function stop() {
  // sshd's sessions outlive it, and would wait for ever on a link that has gone.
  await run('ss', ['--kill', '--tcp', 'sport', `:${server.port}`]);
  await server.stop();
  process.exit();
}

process.on('disconnect', () => void stop());
process.send!({ ...server.egress, host: FAR_HOST, baseDir: server.newDirectory() });
