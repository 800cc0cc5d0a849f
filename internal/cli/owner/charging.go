package owner

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (a *app) chargingCommand() *cobra.Command {
	return command.Heading("charging", "Charge a car for tomorrow's calendar", a.enrollCommand(),
		command.WithJSON(&cobra.Command{
			Use: "plan", Short: "Show tomorrow's drives, their energy and what a poll would do, with no effect",
			Example: "  authority charging plan", Args: cobra.NoArgs, RunE: a.withAdmin(planCharging),
		}),
		command.WithJSON(&cobra.Command{
			Use: "status", Short: "Show how each car's limit stands, why any is held, and how to go on",
			Example: "  authority charging status", Args: cobra.NoArgs, RunE: a.withAdmin(showCharging),
		}))
}

func planCharging(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
	plan, err := admin.PlanCharging(cmd.Context(), &pb.PlanChargingRequest{})
	if err != nil {
		return err
	}
	if command.WantsJSON(cmd) {
		return command.JSON(cmd, plan)
	}
	home, err := time.LoadLocation(plan.GetHomeTimezone())
	if err != nil {
		return err
	}
	command.Printf(cmd, "%s\n", plan.GetHeading())
	for _, car := range plan.GetCars() {
		command.Printf(cmd, "\n%s\n", car.GetText())
		for _, d := range car.GetDrives() {
			start, end := d.GetStart().AsTime().In(home), d.GetEnd().AsTime().In(home)
			command.Printf(cmd, "  %s-%s  %4.0f km  %s\n", start.Format("15:04"), end.Format("15:04"), d.GetKm(),
				printable.Quote(d.GetDestination()))
		}
		for _, detail := range car.GetDetails() {
			command.Printf(cmd, "  %s\n", detail)
		}
		if car.GetFix() != "" {
			command.Printf(cmd, "  Fix: %s\n", car.GetFix())
		}
	}
	return nil
}

func showCharging(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
	response, err := admin.DiagnoseCharging(cmd.Context(), &pb.DiagnoseChargingRequest{})
	switch {
	case err != nil:
		return err
	case command.WantsJSON(cmd):
		return command.JSON(cmd, response.GetFindings())
	case len(response.GetFindings()) == 0:
		return errors.New("no enrollment is in force; run authority charging enroll, or authority doctor if you have")
	}
	printFindings(cmd, response.GetFindings())
	return nil
}
