package agentcmd

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/agent"
	"github.com/host-authority/host-authority/internal/agent/taskproof"
	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
)

func sinceFlag(cmd *cobra.Command, since *time.Time, help string) {
	cmd.Flags().TimeVar(since, "since", time.Time{}, []string{time.RFC3339}, help)
}

func listTasks() *cobra.Command {
	const promptShown = 60
	var query agent.TaskQuery
	cmd := &cobra.Command{
		Use: "list", Short: "List the tasks in this group's snapshot", Args: cobra.NoArgs,
		Example: "  ipc-bridge agent tasks list",
		RunE: func(cmd *cobra.Command, _ []string) error {
			tasks, err := agent.Tasks(query)
			return list(cmd, tasks, err, "ID\tGROUP\tSTATUS\tSCHEDULE\tZONE\tNEXT RUN\tPROMPT", func(t taskproof.Task) []string {
				return []string{
					t.ID, t.Folder, t.Status, t.ScheduleType + " " + t.ScheduleValue,
					cmp.Or(t.Timezone, "-"), cmp.Or(t.NextRun, "-"), printable.Cut(t.Prompt, promptShown),
				}
			})
		},
	}
	sinceFlag(cmd, &query.Since, "hold unless the snapshot is at least this new")
	cmd.Flags().StringVar(&query.Group, "group", "", "only this folder's tasks")
	cmd.Flags().StringVar(&query.TaskID, "id", "", "only this task")
	return cmd
}

func capabilities() *cobra.Command {
	var since time.Time
	cmd := &cobra.Command{
		Use: "capabilities", Short: "Tell whether the host declares that tasks can follow the owner's zone", Args: cobra.NoArgs,
		Example: "  ipc-bridge agent tasks capabilities",
		RunE: func(cmd *cobra.Command, _ []string) error {
			declaration, err := agent.Capabilities(since)
			return show(cmd, declaration, err, func(d *taskproof.Declaration) error {
				command.Printf(cmd, "declared: %t\nfloating_once: %t\nfloating_cron: %t\n", d.Declared, d.FloatingOnce, d.FloatingCron)
				return nil
			})
		},
	}
	sinceFlag(cmd, &since, "hold unless the snapshot is at least this new (default: a day ago)")
	return cmd
}

// evidence is something that a claim needs: its flags, and an example of them.
type evidence func(*cobra.Command, *agent.Claim) (example string)

func operationTime(cmd *cobra.Command, claim *agent.Claim) string {
	sinceFlag(cmd, &claim.Since, "when the operation was requested")
	require(cmd, "since")
	return ` --since "$REQUESTED_AT"`
}

func intendedTask(cmd *cobra.Command, claim *agent.Claim) string {
	claim.Intended = &agent.Definition{}
	definitionFlags(cmd, claim.Intended)
	return ` --cron "0 7 * * *" --timezone local --prompt "Check the battery"`
}

func watcherScript(cmd *cobra.Command, _ *agent.Claim) string {
	require(cmd, "script")
	return " --script ./precheck"
}

func targetGroup(cmd *cobra.Command, claim *agent.Claim) string {
	cmd.Flags().StringVar(&claim.Group, "group", "", "the folder that main scheduled it for (default: its own)")
	return ""
}

func receipt(cmd *cobra.Command, claim *agent.Claim) string {
	cmd.Flags().StringVar(&claim.Receipt, "receipt", "", "the receipt's `JSON`, as tasks cancel --json prints it")
	cmd.Flags().StringVar(&claim.RequestID, "request-id", "", "the attempt that the receipt must answer")
	require(cmd, "receipt", "request-id")
	return ` --receipt "$RECEIPT" --request-id "$REQUEST_ID"`
}

func verify() *cobra.Command {
	return command.Heading("verify", "Prove from the snapshot what happened to a task, or hold",
		claim(agent.ClaimCreated, "The task is active and exactly as intended", operationTime, intendedTask, targetGroup),
		claim(agent.ClaimWatcher, "This group's isolated task runs exactly this script", operationTime, intendedTask, watcherScript),
		claim(agent.ClaimAbsent, "No task has this id", operationTime),
		claim(agent.ClaimCancelled, "The receipt says that the task is gone, and it is", receipt),
		claim(agent.ClaimCancelAgain, "The last cancellation surely failed, so one more is safe", receipt, intendedTask),
		claim(agent.ClaimDue, "This run is the host's dispatch of this floating task", intendedTask))
}

func claim(name, short string, needs ...evidence) *cobra.Command {
	claim := agent.Claim{Claim: name}
	cmd := &cobra.Command{
		Use: name + " ID", Short: short, Args: cobra.ExactArgs(1), Example: "  ipc-bridge agent tasks verify " + name + " morning",
		RunE: func(cmd *cobra.Command, args []string) error {
			claim.TaskID = args[0]
			proof, err := agent.Verify(claim)
			return show(cmd, proof, err, func(p *agent.Proof) error {
				switch {
				case p.Due == nil:
					return say(cmd, "%s: verified %s", p.TaskID, p.Claim)
				case p.Due.Date == "":
					return say(cmd, "%s: verified due at %s", p.TaskID, p.Due.ScheduledFor)
				}
				return say(cmd, "%s: verified due at %s, on %s in %s", p.TaskID, p.Due.ScheduledFor, p.Due.Date, p.Due.Timezone)
			})
		},
	}
	for _, need := range needs {
		cmd.Example += need(cmd, &claim)
	}
	return cmd
}
