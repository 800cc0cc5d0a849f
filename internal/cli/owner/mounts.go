package owner

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/confine/mount"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (a *app) mountsCommand() *cobra.Command {
	var options mountOptions
	var format string
	formats := []string{"docker", "podman", "bwrap", "json"}
	cmd := &cobra.Command{
		Use: "mounts FOLDER", Short: "Print the mounts and environment for a group's container",
		Long: "Print the mounts and environment for a group's container. Arguments are quoted for a shell's eval.\n" +
			"If any mount is refused, nothing is printed but the reasons.",
		Example: `  authority mounts family --format json
  plan=$(authority mounts family --format docker) && eval "docker run --rm -i $plan IMAGE"`,
		Args: cobra.ExactArgs(1),
		PreRunE: func(*cobra.Command, []string) error {
			if !slices.Contains(formats, format) {
				return fmt.Errorf("--format is %q; it must be docker, podman, bwrap or json", format)
			}
			if options.network && format != "bwrap" {
				return errors.New("--network is for --format bwrap; Docker and Podman have their own")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			response, err := a.planMounts(cmd, args[0], &options)
			if err != nil {
				return err
			}
			var words []string
			switch format {
			case "json":
				return command.JSON(cmd, response)
			case "docker":
				words = planOf(response).DockerArguments()
			case "podman":
				words = planOf(response).PodmanArguments()
			default:
				words, err = planOf(response).BubblewrapArguments(options.network)
			}
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), shellescape.QuoteCommand(words))
			return err
		},
	}
	options.bind(cmd)
	cmd.Flags().StringVar(&format, "format", "json", "docker, podman, bwrap or json")
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

// mountOptions is the flags that mounts and exec share.
type mountOptions struct {
	session, project string
	extras           []string
	network          bool
	byDescriptor     bool
}

func (o *mountOptions) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&o.session, "session", "default", "default or maintenance")
	flags.StringVar(&o.project, "project", "", "`directory` to show a main group, read-only, at /workspace/project")
	flags.StringArrayVar(&o.extras, "mount", nil,
		"show `HOST:NAME[:rw]` at /workspace/extra/NAME, if the allowlist permits; may be repeated")
	flags.BoolVar(&o.network, "network", false, "share the host's network with the bubblewrap container")
	_ = cmd.MarkFlagDirname("project")
	_ = cmd.RegisterFlagCompletionFunc("session",
		cobra.FixedCompletions([]string{"default", "maintenance"}, cobra.ShellCompDirectiveNoFileComp))
}

// planMounts holds no lock once it returns, so a long-lived container delays no other command.
func (a *app) planMounts(cmd *cobra.Command, folder string, o *mountOptions) (*pb.PlanMountsResponse, error) {
	var response *pb.PlanMountsResponse
	var err error
	request := &pb.PlanMountsRequest{Folder: folder, Session: o.session, ByDescriptor: o.byDescriptor}
	if o.project != "" {
		request.Project, err = hostPath(o.project)
		if err != nil {
			return nil, err
		}
	}
	for _, written := range o.extras {
		extra, err := mount.ParseExtra(written)
		if err == nil {
			extra.HostPath, err = hostPath(extra.HostPath)
		}
		if err != nil {
			return nil, fmt.Errorf("--mount %q: %w", written, err)
		}
		request.AdditionalMounts = append(request.AdditionalMounts,
			&pb.AdditionalMount{HostPath: extra.HostPath, Name: extra.Name, Writable: extra.Writable})
	}
	err = a.withAdmin(func(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) (err error) {
		response, err = admin.PlanMounts(cmd.Context(), request)
		return err
	})(cmd, nil)
	for _, note := range response.GetNotes() {
		cmd.PrintErrln("authority:", printable.Line(note))
	}
	return response, err
}

func hostPath(written string) (string, error) {
	if written != strings.ToValidUTF8(written, "") {
		return "", fmt.Errorf("the path %q is not UTF-8; rename it", written)
	}
	return filepath.Abs(mount.ExpandHome(written))
}

func planOf(response *pb.PlanMountsResponse) *mount.Plan {
	plan := &mount.Plan{
		Environment: response.GetEnvironment(), User: response.GetUser(), Hidden: response.GetHiddenPaths(),
	}
	for _, m := range response.GetMounts() {
		plan.Mounts = append(plan.Mounts,
			mount.Mount{Source: m.GetSource(), Target: m.GetTarget(), Writable: m.GetWritable(), Opaque: m.GetOpaque()})
	}
	return plan
}
