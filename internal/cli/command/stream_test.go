package command

import (
	"errors"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/dev/expect"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func printed(t *testing.T, asJSON bool, show func(*cobra.Command) error) (string, error) {
	var out strings.Builder
	cmd := WithJSON(&cobra.Command{})
	cmd.SetOut(&out)
	if asJSON {
		expect.OK(t, cmd.Flags().Set("json", "true"))
	}
	err := show(cmd)
	return out.String(), err
}

func TestPagesPrintAsOneList(t *testing.T) {
	chats := []*pb.Chat{{Jid: "a", Name: "tab\there"}, {Jid: "longer", Name: "\u202e"}}
	inPages := func(lastErr error) func(*cobra.Command) error {
		rest := [][]*pb.Chat{chats[:1], nil, chats[1:]}
		next := func() (page []*pb.Chat, more bool, err error) {
			page, rest = rest[0], rest[1:]
			if len(rest) == 0 {
				err = lastErr
			}
			return page, len(rest) > 0, err
		}
		row := func(c *pb.Chat) []string { return []string{c.GetJid(), c.GetName()} }
		return func(cmd *cobra.Command) error { return ListPages(cmd, next, Table{Header: "ID\tNAME"}, row) }
	}
	table, err := printed(t, false, inPages(nil))
	expect.OK(t, err)
	expect.Equal(t, table, "ID      NAME\na       tab\\there\nlonger  \\u202e\n")

	array, err := printed(t, true, inPages(nil))
	whole, wholeErr := printed(t, true, func(cmd *cobra.Command) error { return JSON(cmd, chats) })
	expect.OK(t, err, wholeErr)
	expect.Equal(t, array, whole)

	array, err = printed(t, true, inPages(errors.New("the last page is lost")))
	expect.Says(t, err, "lost")
	expect.Equal(t, strings.Contains(array, "]"), false)
}

func TestAFlowingRowKeepsItsPhrasesWhole(t *testing.T) {
	long := strings.Repeat("a", 80)
	expect.Equal(t, Flow([]string{"1", "", "x"}, []int{2, 3, 1}, []string{long, "- and then why", "\n"}),
		"1        x  "+long+"\n    - and then why \\n\n")
}

func TestEveryFlowingRowFitsAndLosesNothing(t *testing.T) {
	text := rapid.StringOfN(rapid.RuneFrom([]rune("xxxx é車")), 0, 150, -1)
	expect.Property(t, func(rt *rapid.T) {
		cells := append([]string{"first"}, rapid.SliceOfN(text, 2, 2).Draw(rt, "cells")...)
		phrases := rapid.SliceOfN(text, 0, 4).Draw(rt, "phrases")
		shown := Flow(cells, []int{19, 8, 14}, phrases)
		for i, line := range strings.Split(strings.TrimSuffix(shown, "\n"), "\n") {
			if widthOf(line) > Columns || i > 0 && !strings.HasPrefix(line, "     ") {
				rt.Fatalf("%q is too wide, or could pass for a row", line)
			}
		}
		bare := strings.NewReplacer(" ", "", "\n", "")
		if bare.Replace(shown) != bare.Replace(strings.Join(append(cells, phrases...), "")) {
			rt.Fatalf("%q and %q were shown as:\n%s", cells, phrases, shown)
		}
	})
}
