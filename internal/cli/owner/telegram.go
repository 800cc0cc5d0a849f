package owner

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (a *app) telegramCommand() *cobra.Command {
	var user int64
	pairUser := func(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
		if _, err := admin.PairTelegramUser(cmd.Context(), &pb.PairTelegramUserRequest{UserId: user}); err != nil {
			return err
		}
		command.Printf(cmd, "Paired with user %d. The bot can write once they have pressed Start in its chat.\n", user)
		return nil
	}
	pair := &cobra.Command{
		Use: "pair", Short: "Choose the one Telegram user whom the bot obeys",
		Long: "Print a one-time code, and wait until it is sent to the bot.\n" +
			"Its sender takes the place of any earlier user.\n" +
			"Store the bot's token first, with authority secret set telegram.",
		Example: "  authority telegram pair\n  authority telegram pair --user 123456789", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("user") {
				return a.withAdmin(pairUser)(cmd, args)
			}
			return a.withServer(pairByCode)(cmd, args)
		},
	}
	pair.Flags().Int64Var(&user, "user", 0, "pair the user with this numeric `id`, without a code")
	show := command.WithJSON(&cobra.Command{
		Use: "show", Short: "Show who is paired", Example: "  authority telegram show", Args: cobra.NoArgs,
		RunE: a.withAdmin(showPairing),
	})
	unpair := &cobra.Command{
		Use: "unpair", Short: "Make the bot obey nobody", Example: "  authority telegram unpair", Args: cobra.NoArgs,
		RunE: a.withAdmin(func(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
			if _, err := admin.UnpairTelegram(cmd.Context(), &pb.UnpairTelegramRequest{}); err != nil {
				return err
			}
			command.Printf(cmd, "Nobody is paired now.\n")
			return nil
		}),
	}
	return command.Heading("telegram", "Answer and pause from your phone", pair, show, unpair)
}

func pairByCode(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
	stream, err := admin.PairTelegram(cmd.Context(), &pb.PairTelegramRequest{})
	if err != nil {
		return err
	}
	invitation, err := stream.Recv()
	if err != nil {
		return err
	}
	command.Printf(cmd, "Send this code to @%s in Telegram before %s:\n\n  %s\n\n"+
		"Or open https://t.me/%[1]s?start=%[3]s\n",
		invitation.GetBotName(), invitation.GetExpiresAt().AsTime().Local().Format(time.TimeOnly), invitation.GetCode())
	paired, err := stream.Recv()
	if cmd.Context().Err() != nil {
		return errors.New("interrupted; the code no longer works")
	}
	if err != nil {
		return err
	}
	command.Printf(cmd, "Paired with user %d, who goes by %s. If that is not you, run authority telegram unpair.\n",
		paired.GetPairing().GetUserId(), printable.Quote(paired.GetUserName()))
	return nil
}

func showPairing(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
	response, err := admin.GetTelegramPairing(cmd.Context(), &pb.GetTelegramPairingRequest{})
	switch p := response.GetPairing(); {
	case err != nil:
		return err
	case command.WantsJSON(cmd):
		return command.JSON(cmd, p)
	case p.GetUserId() == 0:
		command.Printf(cmd, "Nobody is paired.\n")
	case p.GetInForce():
		command.Printf(cmd, "User %d is paired with bot %d.\n", p.GetUserId(), p.GetBotId())
	default:
		command.Printf(cmd, "User %d is paired with bot %d, but the secret telegram is not that bot's token, "+
			"so nobody is obeyed.\n", p.GetUserId(), p.GetBotId())
	}
	return nil
}
