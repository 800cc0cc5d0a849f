package command

import (
	"fmt"
	"io"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/host-authority/host-authority/internal/base/printable"
)

// WithJSON gives cmd the --json flag that WantsJSON and List look for.
func WithJSON(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Bool("json", false, "print JSON")
	return cmd
}

// WantsJSON reports whether --json was given.
func WantsJSON(cmd *cobra.Command) bool {
	wanted, _ := cmd.Flags().GetBool("json")
	return wanted
}

// Printf prints a message in which no argument can act on the terminal.
func Printf(cmd *cobra.Command, format string, args ...any) {
	_, _ = io.WriteString(cmd.OutOrStdout(), printable.Text(fmt.Sprintf(format, args...)))
}

// JSON prints value, indented. Messages appear with their .proto field names.
func JSON(cmd *cobra.Command, value any) error {
	return printJSON(cmd, value, jsontext.WithIndent("  "))
}

// JSONLine is JSON on one line, for streams.
func JSONLine(cmd *cobra.Command, value any) error { return printJSON(cmd, value) }

func printJSON(cmd *cobra.Command, value any, options ...json.Options) error {
	messages := json.MarshalFunc(func(m proto.Message) ([]byte, error) {
		return protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(m)
	})
	encoded, err := json.Marshal(value, append(options, json.WithMarshalers(messages), jsontext.AllowInvalidUTF8(true))...)
	if err != nil {
		return err
	}
	_, err = cmd.OutOrStdout().Write(append(printable.JSON(encoded), '\n'))
	return err
}

// Time is how tables show an instant: in the local zone. JSON has the zone too.
func Time(t time.Time) string { return t.Local().Format(time.DateTime) }
