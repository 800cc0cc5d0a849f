package agent

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const readWait = 75 * time.Second

// Vehicle is one that the group may name.
type Vehicle struct {
	VIN     string `json:"vin"`
	Alias   string `json:"alias"`
	Shared  bool   `json:"shared"`
	Default bool   `json:"default"`
}

// Fleet is what the owner's policy gives the group.
type Fleet struct {
	Role     string    `json:"role" jsonschema:"read, control or owner"`
	Vehicles []Vehicle `json:"vehicles"`
}

// Vehicles returns the group's role and vehicles.
func (c Client) Vehicles(ctx context.Context) (*Fleet, error) {
	// The host lists the caller's own chat under its role, and no other.
	policy, err := askFor[struct {
		Owners      []string  `json:"owner_chats"`
		Controllers []string  `json:"control_chats"`
		Readers     []string  `json:"read_chats"`
		Vehicles    []Vehicle `json:"vehicles"`
		Default     string    `json:"default_vehicle"`
	}](ctx, c, call{body: ipc.Policy{}, wait: hostWait, waitingFor: "the list of vehicles"})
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
	for i, vehicle := range policy.Vehicles {
		policy.Vehicles[i].Default = vehicle.Alias == policy.Default
	}
	return &Fleet{Role: role.String(), Vehicles: policy.Vehicles}, nil
}

// Choice names a vehicle by either field or both. With neither, it is the
// default vehicle, or the only one.
type Choice struct{ Alias, VIN string }

func (choice Choice) matches(v Vehicle) bool {
	if choice == (Choice{}) {
		return v.Default
	}
	alias := strings.Join(strings.Fields(choice.Alias), " ")
	return (choice.VIN == "" || choice.VIN == v.VIN) && (choice.Alias == "" || strings.EqualFold(alias, v.Alias))
}

func (f *Fleet) choose(choice Choice) (Choice, error) {
	chosen := slices.DeleteFunc(slices.Clone(f.Vehicles), func(v Vehicle) bool { return !choice.matches(v) })
	if choice == (Choice{}) && len(f.Vehicles) == 1 {
		chosen = f.Vehicles
	}
	if len(chosen) == 1 {
		return Choice{Alias: chosen[0].Alias, VIN: chosen[0].VIN}, nil
	}
	if len(f.Vehicles) == 0 {
		return Choice{}, Failed.errorf(codeNoSuchVehicle, "the policy admits no vehicle; ask the owner")
	}
	names := make([]string, len(f.Vehicles))
	for i, v := range f.Vehicles {
		names[i] = strconv.Quote(v.Alias) + " (" + v.VIN + ")"
	}
	return Choice{}, Failed.errorf(codeNoSuchVehicle, "give the alias or the VIN of one of %s", strings.Join(names, ", "))
}

// prepare checks the arguments and completes the choice. It asks for the policy
// only if the request needs something that was not given.
func (c Client) prepare(ctx context.Context, op *operation.Operation, choice Choice, args map[string]string) (*operation.Call, Choice, error) {
	if choice.VIN != "" && !operation.IsVIN(choice.VIN) {
		return nil, choice, refusal.InvalidRequest.Errorf("%.40q is not a VIN, which is 17 capitals and digits without I, O or Q", choice.VIN)
	}
	// Bad arguments should cost no round trip, so any VIN stands in for now.
	standIn := ""
	if op.NeedsVehicle() {
		standIn = "00000000000000000"
	}
	request, err := op.Call(standIn, args)
	if err != nil || !op.NeedsVehicle() {
		return request, Choice{}, refusal.InvalidRequest.Wrap(err)
	}
	// The host holds a control's alias against its VIN, but never sees a read's.
	if complete := choice.VIN != "" && (choice.Alias != "") == op.IsControl(); !complete {
		fleet, err := c.Vehicles(ctx)
		if err != nil {
			return nil, choice, err
		}
		if choice, err = fleet.choose(choice); err != nil {
			return nil, choice, err
		}
	}
	request.VIN = choice.VIN
	return request, choice, nil
}

func wire(request *operation.Call) ipc.Vehicle {
	return ipc.Vehicle{Method: request.Op.Method, Path: request.Path(), Query: request.Query, Body: request.BodyJSON()}
}

// Read returns what the group's role may see of Tessie's answer to a read.
func (c Client) Read(ctx context.Context, op *operation.Operation, choice Choice, args map[string]string) (jsontext.Value, error) {
	request, _, err := c.prepare(ctx, op, choice, args)
	if err != nil {
		return nil, err
	}
	return c.read(ctx, request)
}

func (c Client) read(ctx context.Context, request *operation.Call) (jsontext.Value, error) {
	reply, err := c.ask(ctx, call{body: wire(request), wait: readWait, waitingFor: "Tessie"})
	if err != nil {
		return nil, err
	}
	if reply.Status/100 != 2 {
		return nil, Failed.errorf(codeTessieStatus, "Tessie answered with HTTP status %d", reply.Status)
	}
	return reply.Data, nil
}
