/** The process that runs OpenSSH on the far side of a shaped link. */
import { once } from 'node:events';
import { debian } from '../support/debian.ts';
import { OPENSSH, startOpenSsh } from '../support/openssh.ts';
import { FAR_HOST } from '../support/shaped-link.ts';

await once(process, 'message');
const server = await startOpenSsh(await debian(OPENSSH));
process.on('disconnect', () => void server.stop().then(() => process.exit()));
process.send!({ ...server.egress, host: FAR_HOST, baseDir: server.newDirectory() });
