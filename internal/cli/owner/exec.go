package owner

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/confine/mount"
	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/core/protected"
	"github.com/host-authority/host-authority/internal/core/secret"
)

// exitNotStarted is docker run's code for the same, and rare among commands.
const exitNotStarted = 125

func (a *app) execCommand() *cobra.Command {
	options := mountOptions{byDescriptor: true}
	var variables []string
	cmd := &cobra.Command{
		Use: "exec FOLDER -- COMMAND [ARG]...", Short: "Run a command in a group's container, with bubblewrap",
		Long: "Run a command in a group's container, with bubblewrap. " +
			"It sees the host's /usr and the group's mounts.\n" +
			"Input, output and the exit code pass through. The code is 125 if the command never started.",
		Example: `  authority exec family -- ls /workspace/ipc
  authority exec family -- ipc-bridge agent mcp`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return errors.New("give one folder, then --, then the command")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			code, err := a.runContainer(cmd, args[0], args[1:], variables, &options)
			switch {
			case err != nil && cmd.Context().Err() != nil && code != 0:
				return &command.Exit{Code: code} // interrupted
			case err != nil:
				return &command.Exit{Code: exitNotStarted, Err: err}
			case code != 0:
				return &command.Exit{Code: code}
			}
			return nil
		},
	}
	options.bind(cmd)
	cmd.Flags().StringArrayVar(&variables, "env", nil, "pass on the variable `NAME[=VALUE]`; may be repeated")
	return cmd
}

func (a *app) runContainer(cmd *cobra.Command, folder string, argv, variables []string, o *mountOptions) (int, error) {
	response, err := a.planMounts(cmd, folder, o)
	if err != nil {
		return 0, err
	}
	plan := planOf(response)
	env, err := a.containerVariables(variables, plan)
	if err != nil {
		return 0, err
	}
	code, err := plan.Run(cmd.Context(), argv, env, o.network)
	if errors.Is(err, sandbox.ErrNotStarted) {
		if unavailable := sandbox.ProbeSystem(cmd.Context()); unavailable != nil {
			return code, unavailable
		}
		return code, fmt.Errorf("%w; a container sees only the host's /usr and its own mounts", err)
	}
	return code, err
}

// containerVariables gives each --env its value. A name that is not set is left out.
func (a *app) containerVariables(variables []string, plan *mount.Plan) (environment []string, err error) {
	for _, variable := range variables {
		name, value, set := strings.Cut(variable, "=")
		if !set {
			value, set = os.LookupEnv(name)
		}
		_, planned := plan.Environment[name]
		switch {
		case name == "":
			return nil, errors.New("--env needs a name")
		case protected.IsSecretVariable(name) || protected.ContainsSecret(&a.Settings, value):
			return nil, fmt.Errorf("--env %s would give the container the gateway key or your home address", name)
		case a.isStoredSecret(value): // check: no-stored-secret-in-env
			return nil, fmt.Errorf("--env %s would give the container a stored secret", name)
		case planned && name != "TZ":
			return nil, fmt.Errorf("--env %s: that comes from the group's registration", name)
		case set:
			environment = append(environment, name+"="+value)
		}
	}
	return environment, nil
}

func (a *app) isStoredSecret(value string) bool {
	stores, err := a.openStores()
	if err != nil {
		return false // then none is stored, or no plan was given
	}
	defer stores.Close()
	return secret.In(stores.Authority).FoundIn(value)
}
