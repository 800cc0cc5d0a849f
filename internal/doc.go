// Package internal holds no code. Its test checks the order of the layers, which
// docs/architecture.md describes.
//
// # Following one control
//
// Package bridge claims the task file, wire/ipc parses it, and bridge/powers.go calls
// Request. From server/vehicles.go it goes to power/vehicle/broker.go, which matches
// it to an operation. Then gate.Do takes it through power/vehicle/control.go, which
// waits for the vehicle's turn, writes the intent, has upstream send the POST, and
// writes the receipt. The bridge publishes the reply.
//
// # Adding a Tessie operation
//
// Add one row to wire/operation/table.go for a read, or controls.go for a control.
// The authority's checks, the agent's command and the MCP tool all come from that
// row. A read also names the fields that non-owners may see. Tests fail until its
// request is in operation_test.go, its answer is in the simulator, and make generate
// has put it in the manual.
//
// # Adding a power
//
// The gate gives a power its caller, the tier check, expiry, the pause and the event log. Add:
//
//  1. A package under power, with a gate.Power and a gate.Effect for each request.
//  2. A migration in core/state/migrations, for its claimed ids and their outcomes.
//  3. Its setting in core/settings, also in AnyPowerOn, and its Kind in core/audit.
//  4. Its RPC in proto/authority/v1/authority.proto, and then run make generate.
//  5. Its place in server/authority.go, and its translation in a file beside that.
//  6. Its file type in wire/ipc, and its queue and call in bridge/powers.go.
//  7. Its tools in agent. A field in ipc.Abilities hides them from groups that cannot use them.
//
// A new error code goes in wire/refusal, and a path or variable to keep from agents in core/protected.
package internal
