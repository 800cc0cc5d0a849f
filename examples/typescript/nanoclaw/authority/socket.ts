import { spawnSync } from 'node:child_process';

/** Asks `authority` for the path of its admin socket. */
export function adminSocket(): string {
  // While the authority is down, status exits with 1 and still prints.
  const status = spawnSync('authority', ['status', '--json'], { encoding: 'utf8' });
  if (!status.stdout) throw new Error(`authority status named no socket: ${status.error?.message ?? status.stderr}`);
  return JSON.parse(status.stdout).admin_socket;
}
