package owner

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/cli/command"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (a *app) timezoneCommand() *cobra.Command {
	var home bool
	cmd := &cobra.Command{
		Use: "timezone [--home] [ZONE]", Args: cobra.MaximumNArgs(1),
		Short:   "Show or set your current zone, which local tasks follow, or your home zone",
		Example: "  authority timezone Asia/Tokyo\n  authority timezone --home Europe/Berlin",
		RunE: a.withAdmin(func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error {
			zone := cmp.Or(args...)
			if len(args) == 1 && zone == "" {
				return errors.New("the zone is empty; give an IANA name such as Europe/Berlin")
			}
			response, err := admin.Timezone(cmd.Context(), &pb.TimezoneRequest{Zone: zone, Home: home})
			switch {
			case err != nil:
				return err
			case response.GetZone() == "":
				return errors.New("no home zone is set; run authority timezone --home ZONE")
			case zone == "":
				command.Printf(cmd, "%s\n", response.GetZone())
			case home:
				command.Printf(cmd, "Your home zone is now %s.\n", zone)
			default:
				command.Printf(cmd, "Your zone is now %s. Local tasks rescheduled: %d.\n", zone, response.Rescheduled)
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&home, "home", false, "the zone of your home, whose days and evenings the workflows keep")
	return cmd
}
