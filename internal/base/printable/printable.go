// Package printable keeps text from agents and providers from acting on a
// terminal or hiding from its reader.
package printable

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Line is s with every control, invisible or invalid character escaped.
func Line(s string) string { return escape(s, "") }

// Text is Line for a message of several lines: it keeps newlines and tabs.
func Text(s string) string { return escape(s, "\n\t") }

// Quote is s as a Go string literal with nothing invisible in it, so that two
// different strings never print the same.
func Quote(s string) string { return Line(strconv.Quote(s)) }

// Cut shortens s to at most limit bytes, ending in an ellipsis if it did.
func Cut(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	const mark = "…"
	return strings.ToValidUTF8(s[:limit-len(mark)], "") + mark
}

// JSON is the same JSON value with invisible characters as \u escapes.
func JSON(encoded []byte) []byte {
	out := make([]byte, 0, len(encoded))
	for _, r := range string(encoded) {
		if r < 0x7f || visible(r) { // below DEL, JSON has already escaped what it must
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}

func escape(s, keep string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		invalid := r == utf8.RuneError && size == 1
		if !invalid && (visible(r) || strings.ContainsRune(keep, r)) {
			out.WriteString(s[:size])
		} else {
			quoted := strconv.QuoteToASCII(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return out.String()
}

// visible is stricter than unicode.IsPrint, which passes fillers and selectors
// that draw nothing.
func visible(r rune) bool {
	const blankBraille = '\u2800'
	return unicode.IsPrint(r) && (r < utf8.RuneSelf || r != blankBraille &&
		!unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector))
}
