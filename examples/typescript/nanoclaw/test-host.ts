// Calls the connection as NanoClaw does, for examples/nanoclaw_test.go, and prints what NanoClaw would get.
import fs from 'node:fs';

import { belongsToBridge, planArguments, runAuthorityTasks } from './authority/index.js';

const print = (...values: unknown[]) => console.log(values.join(' '));

function copyMessages(chatJid: string, folder: string) {
  fs.mkdirSync(`copies/${folder}`, { recursive: true });
  fs.writeFileSync(`copies/${folder}/messages.db`, chatJid);
  return fs.realpathSync(`copies/${folder}/messages.db`);
}

const [command, ...args] = process.argv.slice(2);
if (command === 'files') {
  print(...args.filter(belongsToBridge));
} else if (command === 'plan') {
  const [groupFolder, chatJid, ...written] = args;
  const mounts = written.map((mount) => {
    const [hostPath, containerPath] = mount.split(':');
    return { hostPath, containerPath, readonly: false };
  });
  print(...planArguments(mounts, { groupFolder, chatJid }, copyMessages));
} else {
  const sessions = {};
  runAuthorityTasks({
    ASSISTANT_NAME: 'Andy',
    registeredGroups: () => ({
      'family@chat.test': { folder: 'family', containerConfig: { trusted: true } },
      'lobby@chat.test': { folder: 'lobby', containerConfig: { trusted: false } },
    }),
    getSessions: () => sessions,
    setSession: (...values) => print('stored', ...values),
    queue: {
      enqueueTask: (_chat, _id, _session, run) => void run(),
      closeStdin: (...values) => print('closed', ...values),
    },
    onProcess: () => {},
    async sendMessage(chatJid, text) {
      if (text === 'Undeliverable') throw new Error('the channel is down');
      print('sent', chatJid, text);
    },
    // The agent repeats its prompt, and a task's script stands for the error that it ends with.
    async runContainerAgent(_group, input, _onProcess, onOutput) {
      print('resumed', input.sessionId, 'with', ...planArguments([], input, copyMessages));
      const status = input.script ? 'error' : 'success';
      await onOutput({ status, error: input.script, result: input.prompt, newSessionId: 's1' });
      return { status: 'success', result: null };
    },
  });
}
