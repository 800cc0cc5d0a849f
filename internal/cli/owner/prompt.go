package owner

import (
	"bufio"
	"cmp"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/cli/command"
)

// prompter asks the owner questions, a line at a time. After an interrupt or the
// end of input err is set, and every answer is empty or no.
type prompter struct {
	cmd *cobra.Command
	// useDefaults answers each question with its default, unasked.
	useDefaults bool
	err         error
}

var errInterrupted = errors.New("interrupted")

var errStopped = errors.New("stopped; what was done so far stands, and authority setup can be run again")

func (p *prompter) say(format string, args ...any) { command.Printf(p.cmd, format+"\n", args...) }

// ask returns the answer, or fallback for an empty one.
func (p *prompter) ask(question, fallback string) string {
	answer := p.read(question+" ["+fallback+"] ", fallback)
	if p.err != nil {
		return ""
	}
	return cmp.Or(answer, fallback)
}

func (p *prompter) confirm(question string, fallback bool) bool {
	choices, shown := " [y/N] ", "no"
	if fallback {
		choices, shown = " [Y/n] ", "yes"
	}
	for p.err == nil {
		switch strings.ToLower(cmp.Or(p.read(question+choices, shown), shown)) {
		case "y", "yes":
			return p.err == nil
		case "n", "no":
			return false
		}
	}
	return false
}

func (p *prompter) read(question, fallback string) string {
	if p.err != nil {
		return ""
	}
	command.Printf(p.cmd, "%s", question)
	if p.useDefaults {
		p.say("%s", fallback)
		return ""
	}
	line, err := readLine(p.cmd)
	if err != nil {
		p.say("")
		p.err = errStopped
	}
	return strings.TrimSpace(string(line))
}

// stdinLines serves every question, since one read of a pipe may bring the answers to several.
var stdinLines = bufio.NewReader(os.Stdin)

func readLine(cmd *cobra.Command) ([]byte, error) {
	return readUntilInterrupted(cmd, func() ([]byte, error) { return stdinLines.ReadBytes('\n') })
}

// readUntilInterrupted abandons read at an interrupt, since nothing can cancel a read of standard input.
func readUntilInterrupted(cmd *cobra.Command, read func() ([]byte, error)) ([]byte, error) {
	var given []byte
	done := make(chan error, 1)
	go func() {
		var err error
		given, err = read()
		done <- err
	}()
	select {
	case <-cmd.Context().Done():
		return nil, errInterrupted
	case err := <-done:
		return given, err
	}
}
