package fleet

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

const sampleRow = `{"vin":"5YJ3E1EA7KF000001","is_active":true,"access_type":"OWNER","a":[{"b":1,"c":"d"},[]],` +
	`"last_state":{"vin":7,"access_type":"OWNER","display_name":"Red","e":{"f":null,"g":{}},` +
	`"vehicle_config":{"h":2,"car_type":"model3"}}}`

// checkSkimmed compares a row, between two others, with what the strict decoder makes of the whole of it.
func checkSkimmed(t *testing.T, text string) (valid bool) {
	if !jsontext.Value(text).IsValid(lenient) {
		return false
	}
	rows, err := parseRows([]byte(`{"results":[ {"a":1,"a":2} ,` + "\n" + text + `,` + sampleRow + `]}`))
	expect.OK(t, err)
	whole := []byte(strings.Trim(text, " \t\r\n"))
	if want := parseRow(whole, whole); !reflect.DeepEqual(rows[1], want) || !rows[2].valid {
		t.Fatalf("%s\nwas read as %+v, not %+v", text, rows[1], want)
	}
	return rows[1].valid
}

func TestSkimmingJudgesARowAsTheStrictDecoderDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	names := strings.Fields(`vin is_active access_type last_state display_name vehicle_config car_type a b f h z
		\u0062 \u0076in \ud800` + " \xff")
	values := strings.Fields(`null true 1 "x" "OWNER" {} [] [{"i":1,"i":2}] {"vin":1} "\ud800" "\n"` + " \"\xff\"")
	verdicts := map[bool]int{}
	for range 5000 {
		parts := strings.SplitAfter(sampleRow, `,"`)
		i, name, value := random.IntN(len(parts)-1), names[random.IntN(len(names))], values[random.IntN(len(values))]
		parts[i] += name + `":` + value + `,"`
		if random.IntN(2) == 0 {
			parts[i] += "was_" // which renames the next member, so that the new one can stand in for it
		}
		verdicts[checkSkimmed(t, strings.Join(parts, ""))]++
	}
	if min(verdicts[true], verdicts[false]) < 1000 {
		t.Errorf("the rows are not a fair mix: %v", verdicts)
	}
}

func TestEveryFieldOfARowIsInItsOutline(t *testing.T) {
	var check func(reflect.Type)
	check = func(structure reflect.Type) {
		for field := range structure.Fields() {
			if name, tagged := field.Tag.Lookup("json"); tagged && !isDecoded([]byte(`"`+name+`"`)) {
				t.Errorf("isDecoded lacks %s", name)
			}
			if field.Type.Kind() == reflect.Struct {
				check(field.Type)
			}
		}
	}
	check(reflect.TypeFor[row]())
}

func FuzzSkimming(f *testing.F) {
	f.Add(sampleRow)
	f.Fuzz(func(t *testing.T, text string) {
		if len(text) < 5000 { // which keeps within the limits on size and depth
			checkSkimmed(t, text)
		}
	})
}
