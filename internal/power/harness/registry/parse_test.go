package registry_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/go-cmp/cmp"
	"github.com/google/jsonschema-go/jsonschema"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
)

var hash = strings.Repeat("ab", 32)

// entry is a sound entry, but for the given keys and their JSON. An empty value removes its key.
func entry(changes ...string) string {
	members := map[string]jsontext.Value{
		"name": []byte(`"n8n"`), "package": []byte(`"cli-anything-n8n"`), "version": []byte(`"1.2.3"`), "sha256": []byte(`"` + hash + `"`),
		"command": []byte(`"/opt/n8n"`), "subcommands": []byte(`["start","export:workflow"]`),
	}
	for change := range slices.Chunk(changes, 2) {
		if members[change[0]] = []byte(change[1]); change[1] == "" {
			delete(members, change[0])
		}
	}
	return string(expect.Must(json.Marshal(members, json.Deterministic(true))))
}

func file(entries ...string) []byte {
	return []byte(`{"version": 1, "harnesses": [` + strings.Join(entries, ",\n") + `]}`)
}

func quoted(length int) string { return `"` + strings.Repeat("a", length) + `"` }

func many(count int, format string) string {
	var list []string
	for i := range count {
		list = append(list, fmt.Sprintf(format, i))
	}
	return string(expect.Must(json.Marshal(list)))
}

var (
	badValues = map[string][]string{
		"env":     {`{}`, `null`},
		"name":    {``, `""`, `"N8n"`, `"-a"`, `"a b"`, `"a\n"`, quoted(32), `7`, `null`},
		"package": {``, `""`, quoted(129), `null`},
		"version": {``, `""`, quoted(65), `1.2`},
		"sha256":  {``, `"abc"`, strings.ToUpper(quoted(64)), quoted(65), `"` + hash[:30] + "xy" + hash[:32] + `"`},
		"command": {``, `"n8n"`, `"~/n8n"`, `"/a\u0000"`, `"/` + quoted(400)[1:]},
		"subcommands": {
			``, `[]`, `"start"`, `[1]`, `["*"]`, `["a;b"]`, `[" a"]`, `["a "]`, `["a  b"]`, `["a\tb"]`, `["a\n"]`, `["a b c d"]`, `["--help"]`,
			`[` + quoted(65) + `]`, many(33, "a%d"),
		},
		"network": {`"false"`, `0`, `null`},
		"timeout": {`"60"`, `1.5`, `true`, `null`},
	}
	// The contract knows none of these keys, so it accepts any value for them.
	unusableValues = map[string][]string{
		"installed_sha256": {`""`},
		"wheel":            {`"a.whl"`, `"https://example.org/a.whl"`, `true`, `null`},
		"files":            {`["/a"]`},
		"global_flags":     {`["json"]`, `["--"]`, `["--json","--project=x"]`, `["--a b"]`, `null`, many(33, "--a%d")},
		"read_paths":       {`["opt"]`, `"/opt"`, many(33, "/a%d")},
		"path":             {`"/opt"`, `["."]`},
		"memory_mib":       {`0`, `"2G"`},
		"processes":        {`1e9`},
		"part_of":          {`"../a"`},
	}
	goodValues = map[string][]string{
		"name":         {`"0"`, quoted(31)},
		"package":      {quoted(128), `"` + strings.Repeat("é", 128) + `"`},
		"version":      {quoted(64)},
		"wheel":        {`"/a b.whl"`},
		"subcommands":  {`["workflow versions list","a.b_c-d"]`, many(32, "a%d"), `["a","a"]`},
		"global_flags": {`[]`, `["--json","--project=","-v"]`},
		"read_paths":   {`["/opt/app/"]`},
		"network":      {`true`, `false`},
		"timeout":      {`-1`, `0`, `60.0`, `1e30`},
		"memory_mib":   {`16`},
		"processes":    {`1000`},
		"description":  {`"any"`},
	}
)

func TestBadEntryCostsItselfAloneAndSaysWhy(t *testing.T) {
	for key, values := range badValues {
		for _, value := range values {
			listings := expect.Must(registry.Parse(file(entry(key, value), entry("name", `"other"`))))
			if bad := listings[0]; bad.Entry != nil || bad.Dropped == nil || !strings.Contains(bad.Dropped.Error(), key) {
				t.Errorf("%s: %s gave %+v", key, value, bad)
			}
			if listings[1].Dropped != nil {
				t.Errorf("%s: %s cost its neighbour: %v", key, value, listings[1].Dropped)
			}
		}
	}
}

func TestAKeyOfOursThatCannotBeUsedCostsItselfAlone(t *testing.T) {
	without := expect.Must(registry.Parse(file(entry())))[0].Entry
	for key, values := range unusableValues {
		for _, value := range values {
			got := expect.Must(registry.Parse(file(entry(key, value))))[0]
			if !cmp.Equal(got.Entry, without) || got.Unusable == nil || !strings.Contains(got.Unusable.Error(), key) {
				t.Errorf("%s: %s gave %+v", key, value, got)
			}
		}
	}
	got := expect.Must(registry.Parse(file(entry("wheel", `"/a.whl"`, "installed_sha256", `"cut"`))))[0]
	if got.Entry.Wheel != "" {
		t.Error("the pin would be verified without the environment's digest")
	}
}

func TestAFaultInTheTextOfAnEntryCostsItAlone(t *testing.T) {
	for member, cause := range map[string]string{
		`"network": false, "network": true`: `"network" appears twice`,
		`"wheel": "/a", "wheel": "/b"`:      `"wheel" appears twice`,
		`"package": "caf` + "\xe9" + `"`:    "valid Unicode",
		`"package": "\ud83c"`:               "valid Unicode",
		`"note": {"a": 1, "a": "\ud83c"}`:   "",
	} {
		base := entry()
		if strings.HasPrefix(member, `"package"`) {
			base = entry("package", "")
		}
		listings := expect.Must(registry.Parse(file("{"+member+","+base[1:], entry("name", `"other"`))))
		if dropped := listings[0].Dropped; (dropped == nil) != (cause == "") || !strings.Contains(fmt.Sprint(dropped), cause) {
			t.Errorf("%s gave %v", member, dropped)
		}
		if listings[1].Dropped != nil {
			t.Errorf("%s cost its neighbour: %v", member, listings[1].Dropped)
		}
	}
}

func TestBadFileIsAnEmptyRegistry(t *testing.T) {
	sound := string(file(entry()))
	for saved, cause := range map[string]string{
		"":                  "empty",
		"[]":                "must be an object",
		sound[:40]:          "ends before",
		`{"harnesses": []}`: `"version"`,
		`{"version": 1, "harnesses": [], "harnesses": []}`: "appears twice",
		`{"version": 1}`:                                            `"harnesses"`,
		`{"version": 1, "harnesses": {}}`:                           "must be an array",
		strings.Replace(sound, ": 1,", ": 2,", 1):                   "must be 1",
		strings.Replace(sound, ": 1,", `: "1",`, 1):                 "must be 1",
		sound + strings.Repeat(" ", registry.MaxBytes+1-len(sound)): "limit is 32768",
	} {
		if listings, err := registry.Parse([]byte(saved)); listings != nil || err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.40q gave %v, %v; want %q", saved, listings, err, cause)
		}
	}
}

func TestDefaultsClampsAndRepeats(t *testing.T) {
	want := &registry.Entry{
		Name: "n8n", Package: "cli-anything-n8n", Version: "1.2.3", SHA256: hash, Command: "/opt/n8n",
		Subcommands: []string{"start", "export:workflow"}, TimeoutSeconds: 60,
	}
	listings := expect.Must(registry.Parse(file(
		entry("networking", "true"), entry("network", "true"), entry("name", `"low"`, "timeout", "0"), entry("name", `"high"`, "timeout", "9999"), "7")))
	if diff := cmp.Diff(registry.Listing{Name: "n8n", Entry: want, Ignored: []string{"networking"}}, listings[0]); diff != "" {
		t.Error(diff)
	}
	if listings[1].Dropped == nil || listings[2].Entry.TimeoutSeconds != 1 || listings[3].Entry.TimeoutSeconds != 120 || listings[4].Dropped == nil {
		t.Errorf("got %+v", listings)
	}

	var entries []string
	for i := range 33 {
		entries = append(entries, entry("name", fmt.Sprintf(`"a%d"`, i)))
	}
	if listings = expect.Must(registry.Parse(file(entries...))); listings[31].Dropped != nil || listings[32].Dropped == nil {
		t.Errorf("the 32nd: %v; the 33rd: %v", listings[31].Dropped, listings[32].Dropped)
	}
}

func TestHowAFileIsSavedLeavesItsDigests(t *testing.T) {
	plain := file(entry())
	want := expect.Must(registry.Parse(plain))[0].Entry.Digest()
	spaced := strings.ReplaceAll(string(plain), ",", " ,\r\n\t")
	for _, saved := range []string{"\uFEFF" + spaced, expect.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(spaced))} {
		if expect.Must(registry.Parse([]byte(saved)))[0].Entry.Digest() != want {
			t.Errorf("%q has another digest", saved)
		}
	}
}

func TestSchemaAgreesWithTheParser(t *testing.T) {
	var schema jsonschema.Schema
	if err := json.Unmarshal(expect.Must(os.ReadFile("../../../../docs/schemas/registry.schema.json")), &schema); err != nil {
		t.Fatal(err)
	}
	resolved := expect.Must(schema.Resolve(nil))
	accepts := func(saved []byte) (parser, bySchema bool) {
		var document any
		if err := json.Unmarshal(saved, &document); err != nil {
			t.Fatal(err)
		}
		listings, err := registry.Parse(saved)
		return err == nil && listings[0].Dropped == nil && listings[0].Unusable == nil, resolved.Validate(document) == nil
	}
	for i, values := range []map[string][]string{goodValues, badValues, unusableValues} {
		want := i == 0
		for key := range values {
			for _, value := range values[key] {
				if parser, bySchema := accepts(file(entry(key, value))); parser != want || bySchema != want {
					t.Errorf("%s: %s: the parser says %v and the schema %v", key, value, parser, bySchema)
				}
			}
		}
	}
	expect.Property(t, func(t *rapid.T) {
		key := rapid.SampledFrom([]string{"name", "package", "command", "subcommands", "global_flags", "read_paths"}).Draw(t, "key")
		value := string(expect.Must(json.Marshal(rapid.StringOfN(rapid.SampledFrom([]rune("aZ0-- =/:_é\n")), 0, 6, -1).Draw(t, "value"))))
		if strings.HasSuffix(key, "s") {
			value = "[" + value + "]"
		}
		if parser, bySchema := accepts(file(entry(key, value))); parser != bySchema {
			t.Fatalf("%s: %s: the parser says %v and the schema %v", key, value, parser, bySchema)
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, values := range []map[string][]string{badValues, goodValues} {
		for key := range values {
			f.Add(file(entry(key, values[key][len(values[key])-1]), entry()))
		}
	}
	f.Fuzz(func(t *testing.T, saved []byte) {
		listings, _ := registry.Parse(saved)
		for _, listing := range listings {
			if (listing.Entry == nil) == (listing.Dropped == nil) {
				t.Fatalf("neither usable nor dropped: %+v", listing)
			}
			if listing.Entry == nil {
				continue
			}
			again, err := registry.Parse(file(string(expect.Must(json.Marshal(listing.Entry)))))
			if err == nil && (again[0].Entry == nil || again[0].Entry.Digest() != listing.Entry.Digest()) {
				t.Fatalf("%+v came back as %+v", listing.Entry, again[0])
			}
		}
	})
}
