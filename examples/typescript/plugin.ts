// A host plugin that registers a group, relays approvals to the owner's chat,
// and runs each due task in its group's container.
//
// Standard input and output stand in for a chat channel, one JSON object a line:
// {"sender", "text"} comes in, and {"chat", "text"} goes out.
import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';

import * as grpc from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';

import type { ProtoGrpcType } from './generated/admin.js';
import type { Answer } from './generated/authority/v1/Answer.js';
import type { DispatchTasksResponse__Output as Dispatch } from './generated/authority/v1/DispatchTasksResponse.js';
import { adminSocket } from './nanoclaw/authority/socket.js';

const text = { type: 'string' } as const;
const { values, positionals: agent } = parseArgs({
  options: { socket: text, folder: text, chat: text, owner: text },
  allowPositionals: true,
});
const { folder, chat, owner } = values;
if (!folder || !chat || !owner || agent.length === 0) {
  console.error('usage: plugin [--socket ADMIN_SOCKET] --folder FOLDER --chat JID --owner SENDER_ID -- AGENT...');
  process.exit(2);
}
const socket = values.socket ?? adminSocket();
if (!existsSync(socket)) {
  console.error(`waiting for an authority at ${socket}; authority status prints the socket to use`);
}

const includeDirs = [fileURLToPath(new URL('../../../proto', import.meta.url))];
const definition = loadSync('authority/v1/admin.proto', { includeDirs, defaults: true, enums: String });
const { AdminService } = (grpc.loadPackageDefinition(definition) as unknown as ProtoGrpcType).authority.v1;
// The socket needs no TLS: the authority checks that its peer is the same user.
const admin = new AdminService(`unix:${socket}`, grpc.credentials.createInsecure(), {
  'grpc.max_reconnect_backoff_ms': 1000,
});
const patient = () => new grpc.Metadata({ waitForReady: true });

const send = (chat: string, text: string) => console.log(JSON.stringify({ chat, text }));

// Opens a stream again whenever it ends, as it does when the authority restarts.
async function follow<T>(open: () => grpc.ClientReadableStream<T>, handle: (message: T) => void) {
  for (;;) {
    try {
      for await (const message of open()) handle(message);
    } catch (error) {
      console.error(`connecting again after: ${error}`);
    }
    await sleep(1000);
  }
}

const answers = new Map<string, Answer>([
  ['/approve', 'ANSWER_ONCE'],
  ['/always', 'ANSWER_ALWAYS'],
  ['/deny', 'ANSWER_DENY'],
]);

// Only the sender id that the channel vouches for counts. Others can write in
// the owner's chat, take the owner's display name, or be the agent itself.
const hear = (message: { sender?: unknown; text?: unknown }) => {
  if (message.sender !== owner || typeof message.text !== 'string') return;
  const [word, id] = message.text.trim().split(/\s+/);
  const answer = answers.get(word);
  if (!answer) return;
  admin.answerApproval({ id, answer }, (error) => error && send(chat, error.details));
};

const running = new Set<string>();

const tiers = ['untrusted', 'trusted', 'main'];

function report(dispatchId: string, failure?: string) {
  admin.reportDispatch({ dispatchId, succeeded: !failure, detail: failure }, patient(), (error) => {
    if (error) console.error(`cannot report ${dispatchId}: ${error}`);
    running.delete(dispatchId);
  });
}

function run({ dispatchId, task, groupTier, env }: Dispatch) {
  if (!task) return;
  running.add(dispatchId);
  // Text that a lower tier wrote must not act with this group's powers.
  if (tiers.indexOf(task.authorTier) < tiers.indexOf(groupTier)) {
    return report(dispatchId, `its author's tier, ${task.authorTier}, is below its group's, ${groupTier}`);
  }
  const variables = ['NANOCLAW_TASK_OCCURRENCE', 'NANOCLAW_TASK_DISPATCH'].flatMap((name) => ['--env', `${name}=${env[name]}`]);
  const args = ['exec', task.group, '--session', 'maintenance', ...variables, '--', ...agent];
  const child = execFile('authority', args, { timeout: 30 * 60_000 }, (failure, output) => {
    if (!failure && output) send(task.chatJid, output);
    report(dispatchId, failure ? `ended with ${failure.signal ?? failure.code}` : undefined);
  });
  // An agent wrote the task, so it goes into the container as data and never near a shell.
  child.stdin?.on('error', () => {}).end(JSON.stringify(task));
}

await new Promise((resolve, reject) =>
  admin.addGroup({ group: { folder, jid: chat, tier: 'trusted' } }, patient(), (error, response) =>
    error ? reject(error) : resolve(response),
  ),
);

void follow(
  () => admin.watchApprovals({}, patient()),
  ({ approval }) => {
    if (!approval) return;
    const { id, state, text } = approval;
    // Send it whole and as plain text: markup could hide an argument.
    const choices = `/approve ${id}\n/always ${id} (with any arguments)\n/deny ${id}`;
    send(chat, state === 'pending' ? text + choices : `${id}: ${state}`);
  },
);
void follow(() => admin.dispatchTasks({ running: [...running] }, patient()), run);

for await (const line of createInterface({ input: process.stdin })) {
  try {
    hear(JSON.parse(line));
  } catch {
    console.error('ignored a line that is not a JSON object');
  }
}
