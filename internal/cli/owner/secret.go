package owner

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
)

func (a *app) secretCommand() *cobra.Command {
	set := &cobra.Command{
		Use: "set NAME", Short: "Store a token, from standard input or asked for without echo",
		Long: fmt.Sprintf("Store a token where no agent can see it. NAME is one of %v. No restart is needed.",
			secret.Names),
		Example: "  authority secret set telegram", Args: cobra.ExactArgs(1),
		RunE: a.withSecret(func(cmd *cobra.Command, store secret.Store, name secret.Name) error {
			value, err := readSecret(cmd, name)
			if err != nil {
				return err
			}
			if err := store.Set(name, value); err != nil {
				return err
			}
			command.Printf(cmd, "Stored the secret %s.\n", name)
			return nil
		}),
	}
	remove := &cobra.Command{
		Use: "remove NAME", Short: "Delete a token", Example: "  authority secret remove telegram",
		Args: cobra.ExactArgs(1),
		RunE: a.withSecret(func(cmd *cobra.Command, store secret.Store, name secret.Name) error {
			if err := store.Remove(name); err != nil {
				return err
			}
			command.Printf(cmd, "Removed the secret %s.\n", name)
			return nil
		}),
	}
	list := command.WithJSON(&cobra.Command{
		Use: "list", Short: "List the secrets that are set, without their values", Example: "  authority secret list",
		Args: cobra.NoArgs, RunE: a.listSecrets,
	})
	return command.Heading("secret", "Keep the tokens that the authority uses", set, list, remove)
}

func (a *app) withSecret(run func(*cobra.Command, secret.Store, secret.Name) error) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		name, err := secret.ParseName(args[0])
		if err != nil {
			return err
		}
		stores, err := a.openStores()
		if err != nil {
			return err
		}
		defer stores.Close()
		return run(cmd, secret.In(stores.Authority), name)
	}
}

// openStores is for the files that no RPC may write. It takes no lock.
func (a *app) openStores() (*state.Stores, error) {
	if err := a.initialized(); err != nil {
		return nil, err
	}
	return state.OpenStores(a.served(), false)
}

// readSecret asks without echo in a terminal, and otherwise reads standard input.
func readSecret(cmd *cobra.Command, name secret.Name) (settings.Secret, error) {
	keyboard := int(os.Stdin.Fd())
	read := func() ([]byte, error) { return io.ReadAll(io.LimitReader(os.Stdin, secret.MaxBytes+1)) }
	// The echo is off before the prompt shows, so not even a quick paste is echoed.
	if before, err := term.MakeRaw(keyboard); err == nil {
		defer term.Restore(keyboard, before) //nolint:errcheck // an interrupt must not leave the echo off
		terminal := term.NewTerminal(struct {
			io.Reader
			io.Writer
		}{os.Stdin, cmd.ErrOrStderr()}, "")
		prompt := fmt.Sprintf("Paste the %s token, which will not be shown, and press Enter: ", name)
		read = func() ([]byte, error) {
			line, err := terminal.ReadPassword(prompt)
			if err != nil { // Ctrl-C arrives as a key
				cmd.PrintErr("\r\n")
				return nil, errInterrupted
			}
			return []byte(line), nil
		}
	}
	given, err := readUntilInterrupted(cmd, read)
	if err != nil {
		return "", fmt.Errorf("no secret was stored: %w", err)
	}
	return secret.Parse(name, given)
}

// listedSecret is one object of secret list.
type listedSecret struct {
	Name  secret.Name `json:"name"`
	SetAt time.Time   `json:"set_at"`
}

func (a *app) listSecrets(cmd *cobra.Command, _ []string) error {
	stores, err := a.openStores()
	if err != nil {
		return err
	}
	defer stores.Close()
	var rows []listedSecret
	for _, name := range secret.Names {
		if at := secret.In(stores.Authority).SetAt(name); !at.IsZero() {
			rows = append(rows, listedSecret{Name: name, SetAt: at.UTC()})
		}
	}
	table := command.Table{
		Header: "NAME\tSET",
		Empty:  "No secret is set. Store one with authority secret set.",
	}
	return command.List(cmd, rows, table, func(row listedSecret) []string {
		return []string{string(row.Name), command.Time(row.SetAt)}
	})
}
