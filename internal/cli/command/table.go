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
	return ListPages(cmd, func() ([]T, bool, error) { return items, false, nil }, table, row)
}

// Pages returns the next part of a list, and whether there is more.
type Pages[T any] func() (items []T, more bool, err error)

func (next Pages[T]) each(visit func(T) error) error {
	for {
		items, more, err := next()
		if err != nil {
			return err
		}
		for _, item := range items {
			if err := visit(item); err != nil {
				return err
			}
		}
		if !more {
			return nil
		}
	}
}

// ListPages is List for more items than memory should hold. It keeps only a table's text.
func ListPages[T any](cmd *cobra.Command, pages Pages[T], table Table, row func(T) []string) error {
	if WantsJSON(cmd) {
		return printArray(cmd, pages)
	}
	labels := strings.Split(table.Header, "\t")
	widths := make([]int, len(labels))
	widen(widths, labels)
	var rows []string // with tabs between the cells, which printable.Line leaves in none
	err := pages.each(func(item T) error {
		cells := row(item)
		for i, cell := range cells {
			cells[i] = printable.Line(cell)
		}
		widen(widths, cells)
		rows = append(rows, strings.Join(cells, "\t"))
		return nil
	})
	if err != nil {
		return err
	}
	out := bufio.NewWriter(cmd.OutOrStdout()) // Flush reports a failure
	switch {
	case len(rows) == 0:
		_, _ = fmt.Fprintln(out, table.Empty)
	case Columns-indentOf(widths) < min(widths[len(widths)-1], minWrapWidth):
		printLabelled(out, labels, rows)
	default:
		_, _ = out.WriteString(formatRow(labels, widths))
		for _, row := range rows {
			_, _ = out.WriteString(formatRow(strings.Split(row, "\t"), widths))
		}
	}
	return out.Flush()
}

// printLabelled gives each cell a line, with a blank one between items.
func printLabelled(out *bufio.Writer, labels, rows []string) {
	widths := make([]int, 2)
	for _, label := range labels {
		widen(widths, []string{label})
	}
	for i, row := range rows {
		if i > 0 {
			_ = out.WriteByte('\n')
		}
		for column, cell := range strings.Split(row, "\t") {
			_, _ = out.WriteString(formatRow([]string{labels[column], cell}, widths))
		}
	}
}

func widen(widths []int, cells []string) {
	for i, cell := range cells {
		widths[i] = max(widths[i], widthOf(cell))
	}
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

// Flow lays out one row of a table that is printed as it comes, and so cannot fit
// its columns to its cells. The cells get at least their widths, and the phrases
// follow. Whatever would pass the edge goes on beneath the second column.
func Flow(cells []string, widths []int, phrases []string) string {
	indent := indentOf(widths[:2])
	newLine := "\n" + strings.Repeat(" ", indent)
	var out strings.Builder
	var used, spaces int
	put := func(text string) {
		if used += spaces + widthOf(text); used <= Columns {
			out.WriteString(strings.Repeat(" ", spaces) + text)
		} else {
			lines := wrapWords(text, Columns-indent)
			out.WriteString(newLine + strings.Join(lines, newLine))
			used = indent + widthOf(lines[len(lines)-1])
		}
		spaces = 0
	}
	for i, cell := range cells {
		if cell = printable.Line(cell); cell != "" {
			put(cell)
		}
		spaces += max(0, widths[i]-widthOf(cell)) + len(gap)
	}
	for _, phrase := range phrases {
		put(printable.Line(phrase))
		spaces = 1
	}
	return out.String() + "\n"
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
