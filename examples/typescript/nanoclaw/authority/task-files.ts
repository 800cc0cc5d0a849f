// Shares each group's tasks directory between NanoClaw's watcher and ipc-bridge.
import fs from 'node:fs';

/** Whether the authority keeps the scheduled tasks and writes the snapshots. */
export const AUTHORITY_TASKS = process.env.TASKS_ENABLED === 'true';

const MAX_FILE_BYTES = 1 << 20;
const taskTypes = [
  'schedule_task',
  'update_task',
  'pause_task',
  'resume_task',
  'cancel_task',
  'task_history',
  'task_claim',
];
const bridgeTypes = new Set([
  'tessie_request',
  'tessie_brief_request',
  'tessie_charge_request',
  'tessie_late_request',
  'cli_anything',
  ...(AUTHORITY_TASKS ? taskTypes : []),
]);

/** Whether NanoClaw must leave the file alone. The bridge also deals with unfinished, broken and oversized ones. */
export function belongsToBridge(file: string): boolean {
  try {
    const info = fs.lstatSync(file);
    if (!info.isFile() || info.size > MAX_FILE_BYTES) return true;
    return bridgeTypes.has(JSON.parse(fs.readFileSync(file, 'utf8')).type);
  } catch {
    return true;
  }
}
