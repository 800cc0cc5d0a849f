package command

import (
	"bufio"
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
	encoded, err := encodeJSON(value, options...)
	if err != nil {
		return err
	}
	_, err = cmd.OutOrStdout().Write(append(encoded, '\n'))
	return err
}

// printArray is JSON for an array that comes in pages. If one fails, the array
// stays open, so that nobody takes it for whole.
func printArray[T any](cmd *cobra.Command, pages Pages[T]) error {
	out := bufio.NewWriter(cmd.OutOrStdout()) // Flush reports a failure
	before, ending := "[\n  ", "[]\n"
	err := pages.each(func(item T) error {
		encoded, err := encodeJSON(item, jsontext.WithIndentPrefix("  "), jsontext.WithIndent("  "))
		if err != nil {
			return err
		}
		_, _ = out.WriteString(before)
		before, ending = ",\n  ", "\n]\n"
		_, err = out.Write(encoded)
		return err
	})
	if err != nil {
		return err
	}
	_, _ = out.WriteString(ending)
	return out.Flush()
}

var messageMarshalers = json.MarshalFunc(func(m proto.Message) ([]byte, error) {
	return protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(m)
})

func encodeJSON(value any, options ...json.Options) ([]byte, error) {
	options = append(options, json.WithMarshalers(messageMarshalers), jsontext.AllowInvalidUTF8(true))
	encoded, err := json.Marshal(value, options...)
	return printable.JSON(encoded), err
}

// Time is how tables show an instant: in the local zone. JSON has the zone too.
func Time(t time.Time) string { return t.Local().Format(time.DateTime) }
