package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/jsonschema-go/jsonschema"
	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

type chargingInput struct {
	Operation  string     `json:"operation"`
	Vehicle    string     `json:"vehicle,omitzero" jsonschema:"for estimate: the car's exact alias"`
	DistanceKm *float64   `json:"distance_km,omitzero" jsonschema:"for estimate: the whole distance, 0 to 100000"`
	Departure  *time.Time `json:"departure,omitzero" jsonschema:"for estimate: within 14 days; by default now"`
}

// chargingResult is the host's data, and the same in plain words.
type chargingResult struct {
	Data  jsontext.Value `json:",embed"`
	Lines []string       `json:"lines"`
}

var chargingTool = tool[chargingInput, chargingResult]{
	name: "calendar_charging", openWorld: true, call: Client.charging,
	description: "Calendar charging, which the owner enrolls in. estimate: will a car's charge cover a distance? " +
		"status: count the raised and the held limits. poll: raise a limit for tomorrow's drives, or put it " +
		"back; the host tells the owner itself, so send no second message. Never work round a hold by " +
		"setting the limit. For the main group only.",
	inputSchema: func() *jsonschema.Schema {
		schema := schemaFor[chargingInput]()
		schema.Properties["operation"].Enum = []any{"estimate", "status", "poll"}
		return schema
	},
	use: "charging", short: "Charge for tomorrow's calendar",
	print: func(cmd *cobra.Command, result *chargingResult) error {
		return printLines(cmd, result, result.Lines...)
	},
}

var chargingPower = withCommands(chargingTool, func(in *chargingInput) *string { return &in.Operation },
	[]workflowCommand[chargingInput]{
		{"poll", "Raise a limit for tomorrow's drives, or put it back, if that is due", "", nil},
		{"status", "Count the raised and the held limits", "", nil},
		{"estimate", "Forecast whether a car's charge covers a distance", "--vehicle Red --distance-km 250", bindTrip},
	})

func bindTrip(cmd *cobra.Command, in *chargingInput) {
	cmd.Flags().StringVar(&in.Vehicle, "vehicle", "", "the car's exact alias, or its VIN")
	in.DistanceKm = cmd.Flags().Float64("distance-km", 0, "the whole distance")
	in.Departure = cmd.Flags().Time("departure", time.Time{}, []string{time.RFC3339}, "RFC 3339; by default now")
	requireFlags(cmd, "vehicle", "distance-km")
}

func (c Client) charging(ctx context.Context, in chargingInput) (*chargingResult, error) {
	asked := ipc.Workflow{Type: ipc.TypeCharge, Operation: in.Operation}
	switch in.Operation {
	case "poll":
		return askCharging(ctx, c, asked, describePoll)
	case "status":
		return askCharging(ctx, c, asked, describeChargeStatus)
	}
	if in.Vehicle == "" || in.DistanceKm == nil {
		return nil, refusal.InvalidRequest.Wrap(errors.New("an estimate needs a vehicle and a distance"))
	}
	if in.Departure == nil || in.Departure.IsZero() {
		in.Departure = new(time.Now())
	}
	asked.Vehicle, asked.DistanceKm, asked.Departure = in.Vehicle, in.DistanceKm, in.Departure
	return askCharging(ctx, c, asked, describeEstimate)
}

func askCharging[Data any](
	ctx context.Context, c Client, asked ipc.Workflow, describe func(*Data) []string,
) (*chargingResult, error) {
	data, err := runWorkflow[Data](ctx, c, asked)
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(data)
	return &chargingResult{encoded, describe(data)}, err
}

var noticeWords = map[string]string{
	"submitted":         "The owner has been told.",
	"uncertain":         "The notice may not have reached the owner, and is not sent again.",
	"already_attempted": "The owner was already sent a notice this evening, and gets no second one.",
	"no_channel":        "The owner could not be told, since no channel is connected.",
}

const holdWords = "The owner can see why, and how to go on, with authority charging status."

func describePoll(poll *ipc.ChargePoll) (lines []string) {
	for _, item := range poll.Items {
		lines = append(lines, item.Text)
	}
	if lines == nil {
		lines = []string{"No car is enrolled."}
	}
	if words, ok := noticeWords[poll.Notice]; ok {
		lines = append(lines, words)
	}
	if poll.Held > 0 {
		lines = append(lines, holdWords)
	}
	return lines
}

func describeChargeStatus(s *ipc.ChargeStatus) []string {
	lines := []string{fmt.Sprintf("Cars: %d. Raised: %d. Held: %d. Changed by hand: %d.",
		s.States, s.Active, s.Held, s.OwnerOverrides)}
	if s.Held+s.OwnerOverrides > 0 {
		lines = append(lines, holdWords)
	}
	return lines
}

func describeEstimate(e *ipc.ChargeEstimate) []string {
	need := e.Estimate
	lines := []string{fmt.Sprintf("%s needs %.1f of its %.1f kWh, with the owner's allowances and reserve.",
		printable.Line(e.Vehicle), need.RequiredKWh, e.UsableCapacityKWh)}
	if e.ExpectedDeparturePercent != nil {
		lines = append(lines, fmt.Sprintf("It should leave with about %.0f%%.", *e.ExpectedDeparturePercent))
	}
	switch {
	case need.ShortfallKWh == nil:
		lines = append(lines, fmt.Sprintf(
			"Its charge at departure is not known. Charging stops if it leaves full: at least %d.", need.Stops))
	case *need.ShortfallKWh == 0:
		lines = append(lines, "It has enough.")
	default:
		lines = append(lines, fmt.Sprintf(
			"It is %.1f kWh short. Charging stops: at least %d.", *need.ShortfallKWh, need.Stops))
	}
	return append(lines, "This is a forecast, and says nothing of chargers on the way.")
}
