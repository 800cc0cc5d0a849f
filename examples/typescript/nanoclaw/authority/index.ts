// The connection between NanoClaw and Host Authority. docs/nanoclaw.md says
// where NanoClaw calls each of these.
export { planArguments } from './container.js';
export { runAuthorityTasks } from './runner.js';
export { AUTHORITY_TASKS, belongsToBridge } from './task-files.js';
