package schedule

import (
	"errors"
	"fmt"
	"math/bits"
	"regexp"
	"slices"
	"strings"
	"time"

	cron "github.com/netresearch/go-cron"
)

// The positions of a six-field expression.
const (
	second = iota
	minute
	hour
	dayOfMonth
	month
	dayOfWeek
)

var fieldNames = [...]string{"second", "minute", "hour", "day of month", "month", "day of week"}

// wildcard is the bit with which the library marks a day field that matches every day.
const wildcard = 1 << 63

// searchYears covers the rarest date, a fifth Monday in February, across a century's end.
const searchYears = 41

var macros = map[string]string{
	"@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *", "@monthly": "0 0 1 * *", "@weekly": "0 0 * * 0",
	"@daily": "0 0 * * *", "@hourly": "0 * * * *", "@minutely": "* * * * *", "@secondly": "* * * * * *",
	"@weekdays": "0 0 * * 1-5", "@weekends": "0 0 * * 0,6",
}

// The library accepts more than NanoClaw does, so only items that match one of these are passed to it.
var (
	plainItem   = regexp.MustCompile(`^([*?]|(\d{1,2}|[A-Za-z]{3})(?:-(\d{1,2}|[A-Za-z]{3}))?)(/0*[1-9]\d{0,8})?$`)
	lastWeekday = regexp.MustCompile(`^([0-7]|[A-Za-z]{3})L$`)
	nthWeekday  = regexp.MustCompile(`^([0-7]|[A-Za-z]{3})#[1-5]$`)
)

// expression is a cron expression. The library matches it against wall times,
// carried in UTC where no day is short or long; next maps those to instants.
type expression struct {
	wall     cron.SpecSchedule
	realTime bool // the hour field is a wildcard
}

func parseCron(text string) (*expression, error) {
	if expanded, ok := macros[text]; ok {
		text = expanded
	}
	fields := strings.Fields(text)
	if len(fields) == len(fieldNames)-1 {
		fields = slices.Insert(fields, second, "0")
	}
	if len(fields) != len(fieldNames) {
		return nil, errors.New("it needs 5 fields, or 6 with seconds first")
	}
	e := &expression{
		wall:     cron.SpecSchedule{Location: time.UTC, MaxSearchYears: searchYears, DowOrDom: true},
		realTime: isWildcard(fields[hour]),
	}
	for position, field := range fields {
		if err := e.addField(position, field); err != nil {
			return nil, fmt.Errorf("%s: %w", fieldNames[position], err)
		}
	}
	if e.dayOutsideItsMonth() || e.wall.Next(time.Unix(0, 0)).IsZero() {
		return nil, errors.New("that date never occurs")
	}
	return e, nil
}

func isWildcard(field string) bool { return field == "*" || field == "?" }

func (e *expression) addField(position int, field string) error {
	if position == dayOfWeek && nthWeekday.MatchString(field) {
		return e.addNthWeekday(field)
	}
	values := valuesOf(&e.wall, position)
	for item := range strings.SplitSeq(field, ",") {
		switch {
		case position == dayOfMonth && item == "L":
			e.wall.DomConstraints = []cron.DomConstraint{{Type: cron.DomLast}}
		case position == dayOfWeek && lastWeekday.MatchString(item):
			parsed, err := parseAlone(position, strings.TrimSuffix(item, "L")+"#L")
			if err != nil {
				return err
			}
			e.wall.DowConstraints = append(e.wall.DowConstraints, parsed.DowConstraints...)
		default:
			more, err := parseItem(position, item)
			if err != nil {
				return err
			}
			// Zero may repeat, as Sunday does in 0,7.
			if *values&more&^1 != 0 {
				return fmt.Errorf("%q repeats a value", item)
			}
			*values |= more
		}
	}
	if isWildcard(field) {
		*values |= wildcard
	}
	return nil
}

// addNthWeekday also narrows the days of the month to that week, as NanoClaw does.
func (e *expression) addNthWeekday(field string) error {
	parsed, err := parseAlone(dayOfWeek, field)
	if err != nil {
		return err
	}
	const firstWeek = 0b1111_1110
	week := parsed.DowConstraints[0].N
	e.wall.DowConstraints = parsed.DowConstraints
	e.wall.Dom &= wildcard | firstWeek<<(7*(week-1))
	if week < 5 {
		e.wall.DomConstraints = nil
	}
	return nil
}

// parseItem returns the values of a number, name, range or step, one bit each.
func parseItem(position int, item string) (uint64, error) {
	match := plainItem.FindStringSubmatch(item)
	if match == nil {
		return 0, fmt.Errorf("%q is not a value, a range or a step", item)
	}
	span, low, high, step := match[1], match[2], match[3], match[4]
	all, err := parseValues(position, span)
	if err != nil {
		return 0, err
	}
	first := all & -all
	if low != "" {
		first, _ = parseValues(position, low) // low is part of span, which was valid
	}
	if high != "" && (position != dayOfWeek || strings.TrimPrefix(high, "0") != "7") {
		if last, _ := parseValues(position, high); last < first || position == dayOfWeek && low == "7" {
			return 0, fmt.Errorf("range %q runs backwards", span)
		}
	}
	if step == "" {
		return all, nil
	}
	stepped, err := parseValues(position, item)
	if err != nil {
		return first, nil //nolint:nilerr // the library refuses a step that overshoots its range, as in */60
	}
	return stepped, nil
}

func parseValues(position int, item string) (uint64, error) {
	parsed, err := parseAlone(position, item)
	if err != nil {
		return 0, err
	}
	return *valuesOf(parsed, position) &^ wildcard, nil
}

// parseAlone has the library read one item of one field.
func parseAlone(position int, item string) (*cron.SpecSchedule, error) {
	field := [...]cron.ParseOption{cron.Second, cron.Minute, cron.Hour, cron.Dom, cron.Month, cron.Dow}[position]
	parsed, err := cron.MustNewParser(field | cron.DowNth | cron.DowLast).Parse(item)
	if err != nil {
		return nil, fmt.Errorf("%q is out of range or an unknown name", item)
	}
	return parsed.(*cron.SpecSchedule), nil
}

func valuesOf(spec *cron.SpecSchedule, position int) *uint64 {
	return [...]*uint64{&spec.Second, &spec.Minute, &spec.Hour, &spec.Dom, &spec.Month, &spec.Dow}[position]
}

// dayOutsideItsMonth finds 30 February even where a weekday would still match.
func (e *expression) dayOutsideItsMonth() bool {
	onlyNumberedDays := e.wall.Dom&wildcard == 0 && e.wall.Dom != 0 && len(e.wall.DomConstraints) == 0
	if bits.OnesCount64(e.wall.Month) != 1 || !onlyNumberedDays {
		return false
	}
	const leapYear = 2000
	day := bits.TrailingZeros64(e.wall.Dom)
	return time.Date(leapYear, time.Month(bits.TrailingZeros64(e.wall.Month)), day, 0, 0, 0, 0, time.UTC).Day() != day
}

// next is the daylight-saving rule. With a wildcard hour a job follows real
// time. Otherwise each matching wall time fires once, where resolve puts it.
func (e *expression) next(after time.Time, zone *time.Location) time.Time {
	// Each iteration looks at one stretch of time in which the offset is constant.
	for from := after.UTC().Truncate(time.Second).Add(time.Second); ; {
		start, end := from.In(zone).ZoneBounds()
		if !end.IsZero() && !end.After(from) {
			end = from.Add(time.Hour) // ZoneBounds ends a leap year a day early
		}
		offset, before := offsetAt(from, zone), offsetAt(start.Add(-time.Second), zone)
		due := e.firstFrom(from, offset)
		if shift := offset - before; !e.realTime && !start.IsZero() && from.Before(start.Add(shift.Abs())) {
			if shift < 0 {
				due = e.firstFrom(start.Add(-shift), offset) // skip the wall times that already fired once
			} else if skipped := e.firstFrom(from, before); skipped.Before(start.Add(shift)) && skipped.Before(due) {
				due = skipped
			}
		}
		if end.IsZero() || due.Before(end) {
			return due
		}
		from = end
	}
}

// firstFrom is the first match at or after from, assuming that the offset never changes.
func (e *expression) firstFrom(from time.Time, offset time.Duration) time.Time {
	return e.wall.Next(from.UTC().Add(offset - time.Second)).Add(-offset)
}
