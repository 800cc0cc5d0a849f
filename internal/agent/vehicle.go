package agent

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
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
)

func init() { powers = append(powers, listedIf(hasRole(operation.Read), vehiclePower)) }

var vehiclePower = heading{members: []toolset{
	tool[struct{}, fleet]{
		name: "list_vehicles", effect: readOnly, openWorld: true,
		description: "List this group's role and the vehicles that it may name.",
		use:         "vehicles", short: "List the vehicles that this group may name, with its role",
		example: "vehicles", call: Client.listVehicles, print: printFleet,
	},
	heading{"read", "Read from a vehicle, without waking it", operationTools(false, Client.read, printRead)},
	heading{"control", "Control a vehicle, once", operationTools(true, Client.control, printControl)},
	listedIf(hasRole(operation.Control), sharedControlTool),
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
	names := ipc.Vehicle{
		Method: operation.Vehicles.Method, Path: operation.Vehicles.Route,
		Query: map[string]string{operation.NamesOnly.Name: operation.NamesOnly.Value},
	}
	// The host lists the caller's own chat under its role, and no other chat.
	policy, err := askFor[struct {
		Owners      []string  `json:"owner_chats"`
		Controllers []string  `json:"control_chats"`
		Readers     []string  `json:"read_chats"`
		Vehicles    []vehicle `json:"vehicles"`
		Default     string    `json:"default_vehicle"`
	}](ctx, c, request{body: names, timeout: readTimeout, waitingFor: "the list of vehicles"})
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
	table := command.Table{
		Header: "ALIAS\tVIN\tDEFAULT\tSHARED\tROLE",
		Empty:  "No car is admitted. The owner can see why with authority vehicles.",
	}
	return command.List(cmd, rows, table, func(r row) []string {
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

// paramValue is a parameter as the file protocol carries it, where every value is a string.
type paramValue string

func (v *paramValue) UnmarshalJSON(data []byte) error {
	if text := string(data); text == "true" || text == "false" {
		*v = paramValue(text)
		return nil
	}
	number, err := strconv.ParseFloat(string(data), 64)
	if err != nil {
		return json.Unmarshal(data, (*string)(v))
	}
	*v = paramValue(strconv.FormatFloat(number, 'f', -1, 64))
	return nil
}

// prepare checks the arguments. Unless they have all the names that the request
// needs, the host finds the vehicle, in the list that it must fetch in any case.
func prepare(op *operation.Operation, args operationArgs) (*operation.Call, error) {
	if args.VIN != "" && !operation.IsVIN(args.VIN) {
		return nil, invalidf("%.40q is not a VIN, which is 17 capitals and digits without I, O or Q", args.VIN)
	}
	params := map[string]string{}
	for name, value := range args.Params {
		if value != nil {
			params[name] = string(*value)
		}
	}
	if err := convertFahrenheit(op, params); err != nil {
		return nil, refusal.InvalidRequest.Wrap(err)
	}
	vin := ""
	if op.NeedsVehicle() {
		vin = cmp.Or(args.VIN, operation.UnknownVIN)
	}
	call, err := op.Call(vin, params)
	if err != nil {
		return nil, refusal.InvalidRequest.Wrap(err)
	}
	// A control's confirmation has an alias for the host to check against the VIN. A read has none.
	if vin != "" && (args.VIN == "" || (args.Alias != "") != op.IsControl()) {
		call.Alias = &args.Alias
	}
	return call, nil
}

// celsius is the parameter that fahrenheit may be given for. Tessie takes only the first.
const celsius = "temperature"

var fahrenheit = operation.Param{
	Name: "fahrenheit", Help: "degrees Fahrenheit, in place of temperature", Kind: operation.Number, Min: 59, Max: 82,
}

func takesFahrenheit(op *operation.Operation) bool { return op.Name == "set_temperatures" }

func convertFahrenheit(op *operation.Operation, params map[string]string) error {
	value, given := params[fahrenheit.Name]
	if !takesFahrenheit(op) {
		return nil
	}
	if _, inCelsius := params[celsius]; given == inCelsius {
		return errors.New("give either temperature, in degrees Celsius, or fahrenheit")
	}
	if !given {
		return nil
	}
	if err := fahrenheit.Check(value); err != nil {
		return err
	}
	degrees, _ := strconv.ParseFloat(value, 64) // it has just been checked
	params[celsius] = strconv.FormatFloat((degrees-32)/1.8, 'f', 1, 64)
	delete(params, fahrenheit.Name)
	return nil
}

func vehicleBody(call *operation.Call) ipc.Vehicle {
	return ipc.Vehicle{Method: call.Op.Method, Path: call.Path(), Query: call.QueryAsAsked(), Body: call.BodyJSON()}
}

// askVehicle is ask, with the names to choose from if the host knows no such vehicle.
func (c Client) askVehicle(ctx context.Context, r request) (*ipc.RawReply, error) {
	reply, err := c.ask(ctx, r)
	if err == nil || explain(err).Code != string(refusal.UnknownVehicle) {
		return reply, err
	}
	f, listErr := c.listVehicles(ctx, struct{}{})
	if listErr != nil {
		return nil, err
	}
	if len(f.Vehicles) == 0 {
		return nil, failed.errorf(refusal.UnknownVehicle, "the policy admits no vehicle; ask the owner")
	}
	var names []string
	for _, v := range f.Vehicles {
		names = append(names, strconv.Quote(v.Alias)+" ("+v.VIN+")")
	}
	return nil, failed.errorf(refusal.UnknownVehicle,
		"give the alias (--alias) or the VIN (--vin) of one of %s", strings.Join(names, ", "))
}

// read returns what the group's role may see of Tessie's answer, with its units first.
func (c Client) read(ctx context.Context, op *operation.Operation, args operationArgs) (*jsontext.Value, error) {
	call, err := prepare(op, args)
	if err != nil {
		return nil, err
	}
	r := request{body: vehicleBody(call), timeout: readTimeout, waitingFor: "Tessie"}
	reply, err := c.askVehicle(ctx, r)
	if err != nil {
		return nil, err
	}
	if reply.Status/100 != 2 {
		return nil, failed.errorf("tessie_status", "Tessie answered with HTTP status %d", reply.Status)
	}
	data, err := json.Marshal(struct {
		Units  operation.Units `json:"units,omitzero"`
		Answer jsontext.Value  `json:",embed"`
	}{call.Units(), reply.Data}, jsontext.AllowDuplicateNames(true))
	if err != nil {
		return nil, r.badReply(err)
	}
	return new(jsontext.Value(data)), nil
}

func printRead(cmd *cobra.Command, data *jsontext.Value) error { return command.JSON(cmd, data) }
