package owner

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/host-authority/host-authority/internal/confine/mount"
	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/power/task"
	"github.com/host-authority/host-authority/internal/runner"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const defaultRunTimeout = 30 * time.Minute

func (a *app) tasksDispatch() *cobra.Command {
	var shareOutput bool
	cmd := a.asRunner(&cobra.Command{
		Use: "dispatch -- CMD [ARG...]", Short: "Start a command on the host for each task as it falls due",
		Long: `Start CMD for each task as it falls due, with the task as JSON on standard input
and its NANOCLAW_ variables in the environment. Exit code 0 is reported as success.`,
		Example: "  authority tasks dispatch -- ./start-agent.sh",
	}, func(_ *cobra.Command, args []string) (runner.Job, error) {
		return runner.OnHost(args, shareOutput), a.checkRunner(args[0])
	})
	cmd.Flags().BoolVar(&shareOutput, "share-output", false,
		"keep the end of what CMD prints in the task's history, which its group reads")
	return cmd
}

func (a *app) tasksRunner() *cobra.Command {
	var program string
	execFlags := a.execCommand().Flags()
	cmd := a.asRunner(&cobra.Command{
		Use: "runner -- AGENT [ARG...]", Short: "Run each due task's precheck and agent in its group's container",
		Long: `Run each due task in its group's container: first its script, as a precheck, and
then AGENT, with the prompt on standard input. The container is that of authority
exec, with the flags given here, unless --enter names another way in. Only AGENT
gets the variables of --env. Only a main group gets --project, and an untrusted one
gets no --mount.`,
		Example: `  authority tasks runner --network --env ANTHROPIC_API_KEY -- claude -p
  authority tasks runner --enter ./enter-docker.sh -- claude -p`,
	}, func(cmd *cobra.Command, args []string) (runner.Job, error) {
		container := runner.Container{Agent: args}
		var err error
		switch {
		case !cmd.Flags().Changed("enter"):
			container.Enter, err = a.enterWithExec(cmd, execFlags)
		case len(givenFlags(execFlags)) > 0:
			err = errors.New("with --enter, your program decides the mounts, variables and network; give it those")
		default:
			container.Enter = func(folder string, _ group.Tier, _ runner.Step) []string {
				return []string{program, folder}
			}
			err = a.checkRunner(program)
		}
		return container.Job, err
	})
	cmd.Flags().AddFlagSet(execFlags)
	cmd.Flags().StringVar(&program, "enter", "",
		"start `PROGRAM` FOLDER COMMAND... to enter a container, in place of exec")
	return cmd
}

// enterWithExec enters containers through this program's own exec. It first
// finds the mistakes that would fail every run.
func (a *app) enterWithExec(cmd *cobra.Command, flags *pflag.FlagSet) (runner.Enter, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	_, sessionErr := ipc.ParseSession(flags.Lookup("session").Value.String())
	variables, _ := flags.GetStringArray("env")
	// A run does not inherit the secrets' variables, so exec could not recognize their values.
	_, variableErr := a.containerVariables(variables, &mount.Plan{})
	err = errors.Join(sessionErr, variableErr, a.checkRunner(self), sandbox.ProbeSystem(cmd.Context()))
	if err != nil {
		return nil, err
	}
	start := slices.Concat([]string{self, "exec"}, givenFlags(cmd.Root().PersistentFlags()))
	// A plan is refused whole if it asks for a mount that the tier does not allow.
	refusedFlags := map[group.Tier][]string{group.Trusted: {"project"}, group.Untrusted: {"project", "mount"}}
	return func(folder string, tier group.Tier, step runner.Step) []string {
		withheld := refusedFlags[tier]
		if step != runner.Agent { // check: precheck-gets-no-agent-variable
			withheld = slices.Concat(withheld, []string{"env"})
		}
		return slices.Concat(start, givenFlags(flags, withheld...), []string{folder, "--"})
	}, nil
}

// givenFlags spells out the flags that the command line set.
func givenFlags(flags *pflag.FlagSet, except ...string) (words []string) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if !flag.Changed || slices.Contains(except, flag.Name) {
			return
		}
		values := []string{flag.Value.String()}
		if repeated, ok := flag.Value.(pflag.SliceValue); ok {
			values = repeated.GetSlice()
		}
		for _, value := range values {
			words = append(words, "--"+flag.Name+"="+value)
		}
	})
	return words
}

// asRunner makes cmd a runner of the job that prepare returns.
func (a *app) asRunner(cmd *cobra.Command, prepare func(*cobra.Command, []string) (runner.Job, error)) *cobra.Command {
	var r runner.Runner
	cmd.Long += "\nThe runner waits for an authority that is down, and goes on until it is stopped."
	cmd.Args = cobra.MinimumNArgs(1)
	cmd.RunE = a.withServer(func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) (err error) {
		if r.MaxRunning < 1 || r.MaxRunning > task.MaxRunning || r.Timeout <= 0 {
			return fmt.Errorf("--max-running must be from 1 to %d, and --timeout longer than zero", task.MaxRunning)
		}
		r.Admin, r.Logger = admin, a.Logger()
		if r.Job, err = prepare(cmd, args); err != nil {
			return err
		}
		return r.Serve(cmd.Context())
	})
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().IntVar(&r.MaxRunning, "max-running", task.DefaultRunning,
		"how many tasks may run at once; the others stay due")
	cmd.Flags().DurationVar(&r.Timeout, "timeout", defaultRunTimeout, "how long one run may take")
	return cmd
}

// checkRunner finds a mistyped command before it has used up a dispatch or a notice.
func (a *app) checkRunner(program string) error {
	if _, err := exec.LookPath(program); err != nil {
		return fmt.Errorf("the command cannot be started: %w", err)
	}
	return rpc.CheckPath(a.served().AdminSocket())
}
