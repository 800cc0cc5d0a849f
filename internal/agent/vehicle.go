package agent

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/jsonschema-go/jsonschema"
	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	readTimeout = 75 * time.Second
	// controlTimeout adds up the longest that the host may take: to claim the request, to keep
	// a lock waiting behind an earlier control, to fetch the vehicle list, and to POST.
	controlTimeout = claimTimeout + (130+35+120)*time.Second

	aliasHelp = "the vehicle's alias; with no alias or VIN, the default vehicle is used"
	vinHelp   = "the vehicle's VIN; a read that has only this, or a control that has both, needs no lookup"
)

var vehiclePower = heading{members: []toolset{
	tool[struct{}, fleet]{
		name: "list_vehicles", effect: readOnly, openWorld: true,
		description: "List this group's role and the vehicles that it may name.",
		use:         "vehicles", short: "List the vehicles that this group may name, with its role",
		example: "vehicles", call: Client.listVehicles, print: printFleet,
	},
	heading{"read", "Read from a vehicle, without waking it", operationTools(false, Client.read, printRead)},
	heading{"control", "Control a vehicle, once", operationTools(true, Client.control, printControl)},
}}

type vehicle struct {
	VIN     string `json:"vin"`
	Alias   string `json:"alias"`
	Shared  bool   `json:"shared"`
	Default bool   `json:"default"`
}

// fleet is what the owner's policy gives the group.
type fleet struct {
	Role     string    `json:"role" jsonschema:"read, control or owner"`
	Vehicles []vehicle `json:"vehicles"`
}

func (c Client) listVehicles(ctx context.Context, _ struct{}) (*fleet, error) {
	// The host lists the caller's own chat under its role, and no other chat.
	policy, err := askFor[struct {
		Owners      []string  `json:"owner_chats"`
		Controllers []string  `json:"control_chats"`
		Readers     []string  `json:"read_chats"`
		Vehicles    []vehicle `json:"vehicles"`
		Default     string    `json:"default_vehicle"`
	}](ctx, c, request{body: ipc.Policy{}, timeout: hostTimeout, waitingFor: "the list of vehicles"})
	if err != nil {
		return nil, err
	}
	role := operation.NoRole
	switch {
	case len(policy.Owners) > 0:
		role = operation.Owner
	case len(policy.Controllers) > 0:
		role = operation.Control
	case len(policy.Readers) > 0:
		role = operation.Read
	}
	for i, v := range policy.Vehicles {
		policy.Vehicles[i].Default = v.Alias == policy.Default
	}
	return &fleet{Role: role.String(), Vehicles: policy.Vehicles}, nil
}

func printFleet(cmd *cobra.Command, f *fleet) error {
	type row struct {
		vehicle
		Role string `json:"role"`
	}
	var rows []row
	for _, v := range f.Vehicles {
		rows = append(rows, row{v, f.Role})
	}
	return command.List(cmd, rows, "ALIAS\tVIN\tDEFAULT\tSHARED\tROLE", func(r row) []string {
		return []string{r.Alias, r.VIN, strconv.FormatBool(r.Default), strconv.FormatBool(r.Shared), r.Role}
	})
}

// operationArgs names a vehicle by its alias, its VIN or both, and gives an
// operation's parameters. With no name it means the default vehicle, or the only one.
type operationArgs struct {
	Alias  string                 `json:"alias"`
	VIN    string                 `json:"vin"`
	Params map[string]*paramValue `json:",embed"`
}

// paramValue is a parameter as the file protocol carries it, where a number is a string too.
type paramValue string

func (v *paramValue) UnmarshalJSON(data []byte) error {
	number, err := strconv.ParseFloat(string(data), 64)
	if err != nil {
		return json.Unmarshal(data, (*string)(v))
	}
	*v = paramValue(strconv.FormatFloat(number, 'f', -1, 64))
	return nil
}

// operationTools has a tool for each control, or each read, in the table of Tessie operations.
func operationTools[Out any](
	controls bool,
	call func(Client, context.Context, *operation.Operation, operationArgs) (*Out, error),
	printOut func(*cobra.Command, *Out) error,
) (tools []toolset) {
	verb, effect := "read", readOnly
	if controls {
		verb, effect = "control", destructive
	}
	for _, op := range operation.All {
		if op.IsControl() != controls {
			continue
		}
		tools = append(tools, tool[operationArgs, Out]{
			name: verb + "_" + op.Name, effect: effect, openWorld: true, description: describe(op),
			use: op.Name, short: op.Help, long: describe(op), example: verb + " " + op.Name, print: printOut,
			inputSchema: func() *jsonschema.Schema { return operationSchema(op) },
			bind:        func(cmd *cobra.Command, in *operationArgs) { bindOperation(cmd, op, in) },
			call: func(c Client, ctx context.Context, in operationArgs) (*Out, error) {
				return call(c, ctx, op, in)
			},
		})
	}
	return tools
}

// describe says what op does, who may ask for it, and what to make of the answer.
func describe(op *operation.Operation) string {
	text := op.Help + ". Least role: " + op.Role.String() + ". "
	switch {
	case !op.IsControl():
		return text + "Never wakes the car."
	case op.Readback == nil:
		return text + "Sent once. No state can show its result, so at best it is accepted, never confirmed; " +
			"do not repeat it."
	}
	return text + "Sent once, and confirmed only if the car's state then shows it; do not repeat it if unconfirmed."
}

// offeredParams are those that a caller can choose.
func offeredParams(op *operation.Operation) []operation.Param {
	return slices.DeleteFunc(slices.Clone(op.Params), func(p operation.Param) bool { return p.Kind == operation.Fixed })
}

func operationSchema(op *operation.Operation) *jsonschema.Schema {
	schema := schemaFor[struct{}]()
	schema.Properties = map[string]*jsonschema.Schema{}
	if op.NeedsVehicle() {
		schema.Properties["alias"] = &jsonschema.Schema{Type: "string", Description: aliasHelp}
		schema.Properties["vin"] = &jsonschema.Schema{Type: "string", Description: vinHelp}
	}
	for _, p := range offeredParams(op) {
		property := &jsonschema.Schema{Type: "number", Minimum: &p.Min, Maximum: &p.Max}
		switch p.Kind {
		case operation.Integer:
			property.Type = "integer"
		case operation.Text:
			property = &jsonschema.Schema{Type: "string", MinLength: new(int(p.Min)), MaxLength: new(int(p.Max))}
		}
		property.Description = p.Help
		if p.Pattern != nil {
			property.Pattern = p.Pattern.String()
		}
		schema.Properties[p.Name] = property
		if p.Required {
			schema.Required = append(schema.Required, p.Name)
		}
	}
	return schema
}

func bindOperation(cmd *cobra.Command, op *operation.Operation, args *operationArgs) {
	if op.NeedsVehicle() {
		cmd.Flags().StringVar(&args.Alias, "alias", "", aliasHelp)
		cmd.Flags().StringVar(&args.VIN, "vin", "", vinHelp)
	}
	args.Params = map[string]*paramValue{}
	for _, p := range offeredParams(op) {
		flag := strings.ReplaceAll(p.Name, "_", "-")
		cmd.Flags().Func(flag, p.Help+": "+p.Bounds(), func(value string) error {
			args.Params[p.Name] = new(paramValue(value))
			return p.Check(value)
		})
		if p.Required {
			requireFlags(cmd, flag)
			sample := strconv.Itoa(int(p.Min+p.Max) / 2)
			if p.Kind == operation.Text {
				sample = `"$` + strings.ToUpper(p.Name) + `"`
			}
			cmd.Example += " --" + flag + " " + sample
		}
	}
}

// prepare checks the arguments, and returns the call with its vehicle's alias.
// It asks for the policy only if the request needs a name that was not given.
func (c Client) prepare(
	ctx context.Context, op *operation.Operation, args operationArgs,
) (*operation.Call, string, error) {
	if args.VIN != "" && !operation.IsVIN(args.VIN) {
		return nil, "", invalidf("%.40q is not a VIN, which is 17 capitals and digits without I, O or Q", args.VIN)
	}
	params := map[string]string{}
	for name, value := range args.Params {
		if value != nil {
			params[name] = string(*value)
		}
	}
	// Bad parameters should cost no round trip, so they are checked with a placeholder for the VIN.
	placeholder := ""
	if op.NeedsVehicle() {
		placeholder = "00000000000000000"
	}
	call, err := op.Call(placeholder, params)
	if err != nil || !op.NeedsVehicle() {
		return call, "", refusal.InvalidRequest.Wrap(err)
	}
	// A control sends its alias, which the host checks against the VIN. A read sends
	// none, so an alias that comes with a read must be checked here.
	chosen := vehicle{Alias: args.Alias, VIN: args.VIN}
	if args.VIN == "" || (args.Alias != "") != op.IsControl() {
		chosen, err = c.findVehicle(ctx, args.Alias, args.VIN)
	}
	call.VIN = chosen.VIN
	return call, chosen.Alias, err
}

func (c Client) findVehicle(ctx context.Context, alias, vin string) (vehicle, error) {
	f, err := c.listVehicles(ctx, struct{}{})
	if err != nil {
		return vehicle{}, err
	}
	var matches []vehicle
	var names []string
	for _, v := range f.Vehicles {
		aliasMatches := alias == "" || strings.EqualFold(strings.Join(strings.Fields(alias), " "), v.Alias)
		vinMatches := vin == "" || vin == v.VIN
		isDefault := v.Default || len(f.Vehicles) == 1
		if aliasMatches && vinMatches && (alias != "" || vin != "" || isDefault) {
			matches = append(matches, v)
		}
		names = append(names, strconv.Quote(v.Alias)+" ("+v.VIN+")")
	}
	switch {
	case len(matches) == 1:
		return matches[0], nil
	case len(names) == 0:
		return vehicle{}, failed.errorf("unknown_vehicle", "the policy admits no vehicle; ask the owner")
	}
	return vehicle{}, failed.errorf("unknown_vehicle",
		"give the alias or the VIN of one of %s", strings.Join(names, ", "))
}

func vehicleBody(call *operation.Call) ipc.Vehicle {
	return ipc.Vehicle{Method: call.Op.Method, Path: call.Path(), Query: call.Query, Body: call.BodyJSON()}
}

// read returns what the group's role may see of Tessie's answer.
func (c Client) read(ctx context.Context, op *operation.Operation, args operationArgs) (*jsontext.Value, error) {
	call, _, err := c.prepare(ctx, op, args)
	if err != nil {
		return nil, err
	}
	reply, err := c.ask(ctx, request{body: vehicleBody(call), timeout: readTimeout, waitingFor: "Tessie"})
	if err != nil {
		return nil, err
	}
	if reply.Status/100 != 2 {
		return nil, failed.errorf("tessie_status", "Tessie answered with HTTP status %d", reply.Status)
	}
	return &reply.Data, nil
}

func printRead(cmd *cobra.Command, data *jsontext.Value) error { return command.JSON(cmd, data) }

// controlResult is a control that was sent to Tessie.
type controlResult struct {
	Outcome   string `json:"outcome" jsonschema:"confirmed, unconfirmed or failed; or accepted, for a control that no state can show"`
	Action    string `json:"action"`
	Alias     string `json:"alias"`
	VIN       string `json:"vin"`
	RequestID string `json:"request_id"`
	Status    int    `json:"status" jsonschema:"Tessie's HTTP status"`
	Accepted  bool   `json:"accepted" jsonschema:"whether Tessie said yes, which does not show that the car acted"`
	// DispatchedAtEpoch is nil if the host gave no time, or one from before the request.
	DispatchedAtEpoch *float64 `json:"dispatched_at_epoch,omitzero"`
}

// control sends a control once. It is confirmed only if the car's state, dated at or
// after the dispatch, shows the result. One that no state can show is at best accepted.
func (c Client) control(ctx context.Context, op *operation.Operation, args operationArgs) (*controlResult, error) {
	call, alias, err := c.prepare(ctx, op, args)
	if err != nil {
		return nil, err
	}
	body := vehicleBody(call)
	body.Confirmation = new(op.Confirmation(alias))
	result := &controlResult{Action: op.Name, Alias: alias, VIN: call.VIN, RequestID: ipc.NewID()}
	asked := time.Now()
	reply, err := c.ask(ctx, request{
		id: result.RequestID, body: body, hasEffect: true, timeout: controlTimeout,
		waitingFor: "the car, which may have to wake",
	})
	if err != nil {
		return nil, err
	}
	result.Status = reply.Status
	// A dispatch that is dated before the request would let older state pass as proof.
	// check: dispatch-after-request
	if at := reply.DispatchedAtEpoch; at != nil && *at >= float64(asked.UnixMilli())/1000 {
		result.DispatchedAtEpoch = at
	}
	var answer struct {
		Result *bool `json:"result"`
	}
	answered := reply.Status/100 == 2 && json.Unmarshal(reply.Data, &answer) == nil && answer.Result != nil
	result.Accepted = answered && *answer.Result
	switch {
	case answered && !result.Accepted:
		err = failed.errorf("declined", "the car or Tessie declined %s", op.Name)
	case operation.RefusesControl(reply.Status):
		err = failed.errorf("tessie_status", "Tessie refused %s with HTTP status %d", op.Name, reply.Status)
	case result.Accepted && op.Readback == nil: // check: readback-where-possible
		result.Outcome = "accepted"
	default:
		// The state is read after any other status too, since the car may still have acted.
		result.Outcome = "confirmed"
		if whyNot := c.confirm(ctx, call, result.DispatchedAtEpoch); whyNot != nil {
			err = unconfirmed.errorf("not_shown",
				"%s was sent and got HTTP status %d, but %s; do not send it again", op.Name, reply.Status, whyNot)
		}
	}
	if err != nil {
		result.Outcome = string(explain(err).Outcome)
	}
	return result, err
}

// confirm reads the car's state until it shows the control, or else says why it does not.
func (c Client) confirm(ctx context.Context, control *operation.Call, dispatchedAt *float64) (whyNot error) {
	if dispatchedAt == nil {
		return errors.New("the time of its dispatch is unknown")
	}
	return control.Confirm(ctx, *dispatchedAt, c.Settle, func() ([]byte, error) {
		state, err := c.read(ctx, operation.State, operationArgs{VIN: control.VIN})
		if err != nil {
			return nil, refusal.Code(explain(err).Code).Wrap(err)
		}
		return *state, nil
	})
}

func printControl(cmd *cobra.Command, r *controlResult) error {
	return printResult(cmd, r, "%s: %s %s", r.Alias, r.Action, r.Outcome)
}
