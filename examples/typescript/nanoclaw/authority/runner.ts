// Runs the authority's due tasks as NanoClaw runs its own: in the group's maintenance session.
import type { ChildProcess } from 'node:child_process';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

import * as grpc from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';

import { type Launch, refuseLowerAuthor } from './container.js';
import { adminSocket } from './socket.js';

const SESSION = 'maintenance';
const RETRY_MS = 1000;

/** The fields of DispatchTasksResponse that a run needs. */
interface Dispatch {
  dispatchId: string;
  env: Record<string, string>;
  task: {
    group: string;
    chatJid: string;
    prompt: string;
    script: string;
    contextMode: string;
    authorTier: string;
    continuationCycleId: string;
  };
}

/** The fields of NanoClaw's RegisteredGroup that a run needs. */
interface Registration {
  folder: string;
  containerConfig?: { trusted?: boolean };
}

export interface AgentInput extends Launch {
  prompt: string;
  isMain: boolean;
  isScheduledTask: boolean;
  assistantName: string;
  script?: string;
  sessionId?: string;
  continuationCycleId?: string;
}

export interface AgentOutput {
  status: 'success' | 'error';
  result: string | null;
  error?: string;
  newSessionId?: string;
  streamText?: string;
}

/** What NanoClaw gives its own scheduler, and the three names that the scheduler imports. */
export interface Host<Group> {
  registeredGroups(): Record<string, Group>;
  getSessions(): Record<string, Record<string, string>>;
  queue: {
    enqueueTask(chatJid: string, id: string, session: string, run: () => Promise<void>): void;
    closeStdin(chatJid: string, session: string): void;
  };
  onProcess(chatJid: string, session: string, child: ChildProcess, container: string, folder: string): void;
  sendMessage(chatJid: string, text: string): Promise<void>;

  ASSISTANT_NAME: string;
  setSession(folder: string, session: string, id: string): void;
  runContainerAgent(
    group: Group,
    input: AgentInput,
    onProcess: (child: ChildProcess, container: string) => void,
    onOutput: (output: AgentOutput) => Promise<void>,
  ): Promise<AgentOutput>;
}

/** Takes due tasks for as long as the process lives, and waits for an authority that is down. */
export function runAuthorityTasks<Group extends Registration>(host: Host<Group>): void {
  const admin = connect();
  const unreported = new Set<string>();

  async function runAndReport(dispatch: Dispatch) {
    const report = { dispatchId: dispatch.dispatchId, succeeded: true, detail: '', output: '' };
    try {
      await run(host, dispatch, (text) => (report.output = text));
    } catch (error) {
      report.succeeded = false;
      report.detail = error instanceof Error ? error.message : String(error);
    }
    admin.reportDispatch(report, whenReady(), (error: Error | null) => {
      if (error) console.error(`authority: cannot report the run ${dispatch.dispatchId}: ${error.message}`);
      unreported.delete(dispatch.dispatchId);
    });
  }

  async function receive() {
    for (;;) {
      try {
        const dispatches: AsyncIterable<Dispatch> = admin.dispatchTasks({ running: [...unreported] }, whenReady());
        for await (const dispatch of dispatches) {
          unreported.add(dispatch.dispatchId);
          host.queue.enqueueTask(dispatch.task.chatJid, dispatch.dispatchId, SESSION, () => runAndReport(dispatch));
        }
      } catch (error) {
        console.error(`authority: connecting again after: ${error}`);
      }
      await sleep(RETRY_MS);
    }
  }
  void receive();
}

const whenReady = () => new grpc.Metadata({ waitForReady: true });

function connect() {
  const definition = loadSync('authority/v1/admin.proto', { includeDirs: [path.resolve('proto')], defaults: true });
  const Client = grpc.makeGenericClientConstructor(
    definition['authority.v1.AdminService'] as grpc.ServiceDefinition,
    'AdminService',
  );
  // The socket needs no TLS: the authority checks that its peer is the same user.
  return new Client(`unix:${adminSocket()}`, grpc.credentials.createInsecure(), {
    'grpc.max_reconnect_backoff_ms': RETRY_MS,
  });
}

/** Throws if the run fails. */
async function run<Group extends Registration>(
  host: Host<Group>,
  { task, env }: Dispatch,
  onResult: (text: string) => void,
) {
  const { group: folder, chatJid } = task;
  const group = host.registeredGroups()[chatJid];
  if (group?.folder !== folder) throw new Error(`NanoClaw has no group ${folder} for the chat ${chatJid}`);

  const isMain = env.NANOCLAW_IS_MAIN === '1';
  // This tier decides NanoClaw's own mounts. planArguments checks the one that decides the authority's.
  refuseLowerAuthor(task.authorTier, isMain ? 'main' : group.containerConfig?.trusted ? 'trusted' : 'untrusted');

  const sharesContext = task.contextMode === 'group';
  const input: AgentInput = {
    prompt: task.prompt,
    script: task.script || undefined,
    groupFolder: folder,
    chatJid,
    isMain,
    isScheduledTask: true,
    assistantName: host.ASSISTANT_NAME,
    sessionName: SESSION,
    sessionId: sharesContext ? host.getSessions()[folder]?.[SESSION] : undefined,
    continuationCycleId: task.continuationCycleId || undefined,
    dispatchEnvironment: env,
    authorTier: task.authorTier,
  };

  let failure: string | undefined;
  async function onOutput(output: AgentOutput) {
    if (output.status === 'error') failure ??= output.error || 'the agent failed';
    if (output.streamText) return;
    host.queue.closeStdin(chatJid, SESSION); // or the agent would wait for another message
    try {
      if (sharesContext && output.newSessionId) {
        (host.getSessions()[folder] ??= {})[SESSION] = output.newSessionId;
        host.setSession(folder, SESSION, output.newSessionId);
      }
      const text = output.result?.replace(/<internal>.*?<\/internal>/gs, '').trim();
      if (!text) return;
      onResult(text);
      await host.sendMessage(chatJid, text);
    } catch (error) {
      // runContainerAgent never returns once this callback has thrown.
      failure ??= `the result was not delivered: ${error}`;
    }
  }
  const onProcess = (child: ChildProcess, container: string) =>
    host.onProcess(chatJid, SESSION, child, container, folder);
  const ended = await host.runContainerAgent(group, input, onProcess, onOutput);
  if (ended.status === 'error') failure ??= ended.error || 'the container failed';
  if (failure) throw new Error(failure);
}
