package command

import (
	"bufio"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/text/width"

	"github.com/host-authority/host-authority/internal/base/printable"
)

const (
	// Columns is the width that every table fits.
	Columns = 100
	gap     = "  "
	// minWrapWidth is the least room in which a table's last column is still easy to read.
	minWrapWidth = 14
)

// Table is the fixed text of a list.
type Table struct {
	// Header is the columns' names, with tabs between them.
	Header string
	// Empty is printed in place of a table with no rows, and says what to do next.
	Empty string
}

// List prints items as a table, or with --json as an array. Nothing is cut: the
// last column goes on over further lines, and if the others leave it no room,
// each item gets a line for each of its cells.
func List[T any](cmd *cobra.Command, items []T, table Table, row func(T) []string) error {
	if WantsJSON(cmd) {
		return JSON(cmd, items)
	}
	if len(items) == 0 {
		_, err := fmt.Fprintln(cmd.OutOrStdout(), table.Empty)
		return err
	}
	rows := [][]string{strings.Split(table.Header, "\t")}
	for _, item := range items {
		cells := row(item)
		for i, cell := range cells {
			cells[i] = printable.Line(cell)
		}
		rows = append(rows, cells)
	}
	widths := columnWidths(rows)
	if Columns-indentOf(widths) < min(widths[len(widths)-1], minWrapWidth) {
		rows = labelledCells(rows[0], rows[1:])
		widths = columnWidths(rows)
	}
	out := bufio.NewWriter(cmd.OutOrStdout())
	for _, cells := range rows {
		_, _ = out.WriteString(formatRow(cells, widths)) // Flush reports a failure
	}
	return out.Flush()
}

// labelledCells turns rows into a table of two columns, with a blank row between items.
func labelledCells(labels []string, rows [][]string) (pairs [][]string) {
	for _, cells := range rows {
		for i, cell := range cells {
			pairs = append(pairs, []string{labels[i], cell})
		}
		pairs = append(pairs, []string{"", ""})
	}
	return pairs[:len(pairs)-1]
}

func columnWidths(rows [][]string) []int {
	widths := make([]int, len(rows[0]))
	for _, cells := range rows {
		for i, cell := range cells {
			widths[i] = max(widths[i], widthOf(cell))
		}
	}
	return widths
}

// indentOf is where the last column starts.
func indentOf(widths []int) (indent int) {
	for _, columns := range widths[:len(widths)-1] {
		indent += columns + len(gap)
	}
	return indent
}

// formatRow indents the further lines of a row, so that no text can pass for a row of its own.
func formatRow(cells []string, widths []int) string {
	var line strings.Builder
	last, indent := len(cells)-1, indentOf(widths)
	for i, cell := range cells[:last] {
		line.WriteString(cell + strings.Repeat(" ", widths[i]-widthOf(cell)) + gap)
	}
	line.WriteString(strings.Join(wrapWords(cells[last], Columns-indent), "\n"+strings.Repeat(" ", indent)))
	return strings.TrimRight(line.String(), " ") + "\n"
}

// wrapWords breaks text at spaces, and inside only a word that is longer than a line.
func wrapWords(text string, columns int) (lines []string) {
	for {
		used := 0
		end := strings.IndexFunc(text, func(r rune) bool {
			used += runeWidth(r)
			return used > columns
		})
		if end < 0 {
			return append(lines, text)
		}
		next := end
		if space := strings.LastIndexByte(text[:end+1], ' '); space > 0 {
			end, next = space, space+1
		}
		lines, text = append(lines, text[:end]), text[next:]
	}
}

func widthOf(text string) (columns int) {
	for _, r := range text {
		columns += runeWidth(r)
	}
	return columns
}

func runeWidth(r rune) int {
	wide := []width.Kind{width.EastAsianWide, width.EastAsianFullwidth}
	if r >= utf8.RuneSelf && slices.Contains(wide, width.LookupRune(r).Kind()) {
		return 2
	}
	return 1
}
