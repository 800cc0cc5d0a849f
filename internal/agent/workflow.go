package agent

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/operation"
)

// workflowTimeout outlasts the time that the authority gives one run.
const workflowTimeout = 200 * time.Second

func runsWorkflows(a ipc.Abilities) bool { return a.Tier == "main" && a.HasRole(operation.Owner) }

// runWorkflow asks for one operation of a workflow. Each is safe to repeat, so a
// lost reply is a failure and nothing worse.
func runWorkflow[Data any](ctx context.Context, c Client, asked ipc.Workflow) (*Data, error) {
	return askFor[Data](ctx, c, request{body: asked, timeout: workflowTimeout, waitingFor: "the host's providers"})
}

// workflowCommand is the command for one operation of a workflow.
type workflowCommand[In any] struct {
	operation, short, exampleFlags string
	bind                           func(*cobra.Command, *In) // optional
}

// withCommands offers a workflow's one MCP tool, and under its use a command for each
// operation. operationOf points to the member of the input that names the operation.
func withCommands[In, Out any](
	whole tool[In, Out], operationOf func(*In) *string, commands []workflowCommand[In],
) heading {
	power := heading{use: whole.use, short: whole.short}
	for _, c := range commands {
		power.members = append(power.members, tool[In, Out]{
			use: c.operation, short: c.short, call: whole.call, print: whole.print,
			example: strings.TrimSpace(whole.use + " " + c.operation + " " + c.exampleFlags),
			effect:  readOnly, // a repeat changes nothing more
			bind: func(cmd *cobra.Command, in *In) {
				*operationOf(in) = c.operation
				if c.bind != nil {
					c.bind(cmd, in)
				}
			},
		})
	}
	whole.use = ""
	power.members = append(power.members, whole)
	return power
}

// printLines prints data with --json, and otherwise lines that cannot act on the terminal.
func printLines(cmd *cobra.Command, data any, lines ...string) error {
	if command.WantsJSON(cmd) {
		return command.JSON(cmd, data)
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), printable.Text(strings.Join(lines, "\n")))
	return err
}

func init() {
	powers = append(powers,
		listedIf(runsWorkflows, briefTool), listedIf(runsWorkflows, chargingPower), listedIf(runsWorkflows, latePower))
}

var briefTool = tool[struct{}, briefResult]{
	name: "morning_summary", effect: readOnly, openWorld: true,
	description: "Check every car for a night spent unplugged, too little charge for today's drives, a low tire " +
		"and a battery warning. It wakes nothing. An unknown check is not an all-clear. For the main group only.",
	use: "brief", short: "Summarize what needs attention in each car this morning", example: "brief",
	call:  Client.brief,
	print: func(cmd *cobra.Command, result *briefResult) error { return printLines(cmd, result, result.Lines...) },
}

// briefResult is the host's summary, and the same in plain words.
type briefResult struct {
	ipc.Summary
	Lines []string `json:"lines"`
}

func (c Client) brief(ctx context.Context, _ struct{}) (*briefResult, error) {
	summary, err := runWorkflow[ipc.Summary](ctx, c, ipc.Workflow{Type: ipc.TypeBrief, Operation: "summary"})
	if err != nil {
		return nil, err
	}
	result := &briefResult{Summary: *summary}
	for _, vehicle := range summary.Vehicles {
		result.Lines = append(result.Lines, describeVehicle(vehicle))
	}
	if len(summary.Vehicles) == 0 {
		result.Lines = append(result.Lines, "No vehicle is admitted.")
	}
	result.Lines = append(result.Lines,
		"Firmware alerts are not checked, since Tessie does not say which are still open.")
	return result, nil
}

var checkNames = map[ipc.Check]string{
	ipc.OvernightUnplugged: "overnight charging", ipc.InsufficientCharge: "the charge for today's drives",
	ipc.TireWarning: "the tires", ipc.OpenVehicleAlert: "the battery warning",
}

func describeVehicle(vehicle ipc.VehicleSummary) string {
	var findings, unknown []string
	for _, alert := range vehicle.Alerts {
		findings = append(findings, describeAlert(alert))
	}
	if findings == nil {
		findings = []string{"no alert"}
	}
	for _, check := range vehicle.UnknownChecks {
		unknown = append(unknown, cmp.Or(checkNames[check], string(check)))
	}
	line := vehicle.Alias + ": " + strings.Join(findings, "; ") + "."
	if unknown != nil {
		line += " Could not check " + strings.Join(unknown, ", ") + "."
	}
	return printable.Line(line)
}

func describeAlert(alert ipc.Alert) string {
	switch d := alert.Detail; {
	case alert.Kind == ipc.OvernightUnplugged && d.BatteryPercent != nil:
		return fmt.Sprintf("stored overnight observations show it unplugged at home, and it has %g%% of a daily %d%%",
			*d.BatteryPercent, d.DailyLimitPercent)
	case alert.Kind == ipc.InsufficientCharge && d.ExpectedDeparturePercent != nil:
		needed := fmt.Sprintf("%d%%", d.RequiredPercent)
		if d.RequiredPercent == 100 { // the host caps the figure
			needed += " or more"
		}
		wattHours := math.Round(d.ShortfallKWh * 1000)
		return fmt.Sprintf("%g kWh short for today's drives, leaving with about %g%% where %s is needed",
			math.Ceil(wattHours/100)/10, *d.ExpectedDeparturePercent, needed)
	case alert.Kind == ipc.TireWarning:
		return "low tire pressure, " + strings.ReplaceAll(strings.Join(d.Positions, " and "), "_", " ")
	case alert.Kind == ipc.OpenVehicleAlert:
		return "the battery has too little power to heat"
	}
	return string(alert.Kind)
}
