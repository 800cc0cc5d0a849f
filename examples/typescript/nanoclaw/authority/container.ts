// Gives a container of NanoClaw's the mounts and environment that the authority plans.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';

export interface Mount {
  hostPath: string;
  containerPath: string;
  readonly: boolean;
}

/** The part of NanoClaw's ContainerInput that decides what a container gets. */
export interface Launch {
  groupFolder: string;
  chatJid: string;
  sessionName?: string;
  /** The variables of a scheduled run, from the authority's dispatch. */
  dispatchEnvironment?: Record<string, string>;
  /** The lowest tier of any group that wrote a scheduled run's text. */
  authorTier?: string;
}

/** Copies one chat's messages to a database of their own, and returns its path. */
type CopyMessages = (chatJid: string, folder: string) => string | null;

interface Plan {
  mounts: { source: string; target: string; writable: boolean }[];
  environment: Record<string, string>;
  hidden_paths: string[];
}

const PROJECT_TARGET = '/workspace/project';
const STORE_TARGET = '/workspace/store';
const TIERS = ['untrusted', 'trusted', 'main'];

/** Keeps a task's text out of a container that is trusted more than its author. */
export function refuseLowerAuthor(authorTier: string, tier: string) {
  if (TIERS.indexOf(authorTier) < TIERS.indexOf(tier)) {
    throw new Error(`its author's tier, ${authorTier}, is below its group's, ${tier}; schedule it anew`);
  }
}

/**
 * Returns the options of `docker run` for every mount, NanoClaw's own included, and for the plan's
 * variables. It throws if the authority refuses, so that no container starts.
 */
export function planArguments(own: Mount[], launch: Launch, copyMessages: CopyMessages): string[] {
  const { plan, unplanned } = askForPlan(own, launch);
  // Agents can edit NanoClaw's database to put their chat in another group's folder.
  if (plan.environment.NANOCLAW_CHAT_JID !== launch.chatJid) {
    throw new Error(`${launch.groupFolder} belongs to another chat`);
  }
  // The authority may trust the group more than NanoClaw does, or than it did before the run was queued.
  if (launch.authorTier !== undefined) refuseLowerAuthor(launch.authorTier, plan.environment.AUTHORITY_GROUP_TIER);
  for (const hidden of plan.hidden_paths) refuseAnyThatShows(hidden, unplanned);

  // A project with a .env is planned entry by entry. NanoClaw's own mount of an entry, such as a mask, replaces that.
  const planned = plan.mounts
    .map((m) => ({ hostPath: m.source, containerPath: m.target, readonly: !m.writable }))
    .filter((mount) => !(isProjectEntry(mount, own) && hasMountAt(unplanned, mount.containerPath)));
  let mounts = [...planned, ...unplanned.filter((mount) => !hasMountAt(planned, mount.containerPath))];
  if (plan.environment.NANOCLAW_IS_MAIN !== '1') mounts = withOwnMessagesOnly(mounts, launch, copyMessages);

  // A precheck starts before the agent, so these must be in the container's own environment.
  const variables = Object.entries({ ...launch.dispatchEnvironment, ...plan.environment });
  return [
    ...mounts.flatMap((mount) => ['--mount', mountOption(mount)]),
    ...variables.flatMap(([name, value]) => ['--env', `${name}=${value}`]),
  ];
}

/** Has the authority plan the IPC directory, the project and the additional mounts, and returns the others. */
function askForPlan(own: Mount[], { groupFolder, sessionName = 'default' }: Launch) {
  const args = ['mounts', '--format', 'json', '--session', sessionName];
  const unplanned: Mount[] = [];
  for (const mount of own) {
    const extra = /^\/workspace\/extra\/(.+)/s.exec(mount.containerPath);
    if (extra) args.push('--mount', `${mount.hostPath}:${extra[1]}:${mount.readonly ? 'ro' : 'rw'}`);
    else if (mount.containerPath === PROJECT_TARGET) args.push('--project', mount.hostPath);
    else if (!isWithin(mount.containerPath, '/workspace/ipc')) unplanned.push(mount);
  }
  const plan: Plan = JSON.parse(execFileSync('authority', [...args, '--', groupFolder], { encoding: 'utf8' }));
  return { plan, unplanned };
}

/** Tells a mount that shows a part of the project in its own place from a mask. */
function isProjectEntry({ hostPath, containerPath }: Mount, own: Mount[]): boolean {
  const project = own.find((mount) => mount.containerPath === PROJECT_TARGET);
  if (!project) return false;
  return path.join(PROJECT_TARGET, path.relative(fs.realpathSync(project.hostPath), hostPath)) === containerPath;
}

function hasMountAt(mounts: Mount[], containerPath: string): boolean {
  return mounts.some((mount) => mount.containerPath === containerPath);
}

/** NanoClaw's database holds every chat's messages, and so whatever the owner was told of the car's location. */
function withOwnMessagesOnly(mounts: Mount[], launch: Launch, copyMessages: CopyMessages): Mount[] {
  const kept = mounts.filter((mount) => !isWithin(mount.containerPath, STORE_TARGET));
  const copy = copyMessages(launch.chatJid, launch.groupFolder);
  if (copy) kept.push({ hostPath: path.dirname(copy), containerPath: STORE_TARGET, readonly: true });
  if (fs.existsSync('store')) refuseAnyThatShows(fs.realpathSync('store'), kept); // NanoClaw 2 has none
  return kept;
}

function refuseAnyThatShows(hidden: string, mounts: Mount[]) {
  for (const { hostPath } of mounts) {
    const real = fs.realpathSync(hostPath);
    if (isWithin(hidden, real) || isWithin(real, hidden)) throw new Error(`mounting ${hostPath} would show ${hidden}`);
  }
}

function isWithin(file: string, directory: string): boolean {
  return `${file}/`.startsWith(directory.replace(/\/?$/, '/'));
}

/** Docker reads --mount as a line of CSV, so quoting keeps a comma in a path from adding a field. */
function mountOption({ hostPath, containerPath, readonly }: Mount): string {
  const quoted = [`source=${hostPath}`, `target=${containerPath}`].map((field) => `"${field.replaceAll('"', '""')}"`);
  return ['type=bind', ...quoted, ...(readonly ? ['readonly'] : [])].join(',');
}
