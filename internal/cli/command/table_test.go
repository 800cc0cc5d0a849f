package command

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

func listed(t testing.TB, header string, rows ...[]string) string {
	var out strings.Builder
	cmd := &cobra.Command{}
	cmd.SetOut(&out)
	expect.OK(t, List(cmd, rows, Table{Header: header}, func(row []string) []string { return row }))
	return out.String()
}

func TestATableWrapsItsLastColumn(t *testing.T) {
	long := strings.Repeat("a", 80)
	expect.Equal(t, listed(t, "ID\tTEXT", []string{"日本", long + " and then some more words"}, []string{"7", ""}),
		"ID    TEXT\n日本  "+long+" and then some\n      more words\n7\n")
}

func TestATableWithNoRoomLabelsEachCell(t *testing.T) {
	long := strings.Repeat("a", 90)
	expect.Equal(t, listed(t, "ID\tSTATE", []string{long, "waits for the owner"}, []string{"7", "done"}),
		"ID     "+long+"\nSTATE  waits for the owner\n\nID     7\nSTATE  done\n")
}

func TestEveryTableFitsAndLosesNothing(t *testing.T) {
	cell := rapid.StringOfN(rapid.RuneFrom([]rune("xxxx é車")), 0, 150, -1)
	expect.Property(t, func(rt *rapid.T) {
		rows := rapid.SliceOfN(rapid.SliceOfN(cell, 3, 3), 1, 4).Draw(rt, "rows")
		var given string
		for _, row := range rows {
			given += strings.Join(row, "")
		}
		shown := listed(t, "A\tB\tC", rows...)
		for line := range strings.SplitSeq(shown, "\n") {
			if widthOf(line) > Columns {
				rt.Fatalf("%q is too wide", line)
			}
		}
		bare := strings.NewReplacer(" ", "", "\n", "", "A", "", "B", "", "C", "")
		if bare.Replace(shown) != bare.Replace(given) {
			rt.Fatalf("%q was shown as:\n%s", rows, shown)
		}
	})
}
