package compat_test

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

var update = flag.Bool("update", false, "write testdata/next anew")

// It is not parallel, so that the other test opens what -update wrote.
func TestTheNextFixtureHasEveryFormatOfThisBuild(t *testing.T) {
	next := filepath.Join("testdata", "next")
	fresh := t.TempDir()
	makeFixture(t, fresh, *update)
	if *update {
		expect.OK(t, os.RemoveAll(next))
		copyFiles(t, fresh, next, strings.NewReplacer())
	}
	kept := t.TempDir() // SQLite writes beside a database that it opens
	copyFiles(t, next, kept, strings.NewReplacer())

	known := formats(t, kept)
	for _, trait := range slices.Sorted(maps.Keys(formats(t, fresh))) {
		if !known[trait] {
			t.Errorf("the fixture lacks %s\nRun go test ./internal/dev/compat -update", trait)
		}
	}
	for _, table := range tables(t, kept) {
		if len(query(t, kept, "SELECT 1 FROM "+table)) == 0 {
			t.Errorf("the fixture has no row in %s; have maker store one", table)
		}
	}
}

// serialPart is the hash, number or time in a file's name.
var serialPart = regexp.MustCompile(`-([0-9a-f]{64}|\d[\dT.]*Z|\d+)`)

// formats describes the files beneath root without their data: the database's version,
// schema and settings, the kinds of file, and the members and versions of the JSON in each.
func formats(t *testing.T, root string) map[string]bool {
	traits := map[string]bool{}
	for name, data := range readFiles(t, root) {
		if name == answersFile {
			continue
		}
		kind := serialPart.ReplaceAllString(name, "-*")
		traits[kind] = true
		documents := []string{data}
		if !strings.HasSuffix(name, ".json") {
			documents = append(documents, strings.Split(data, "\n")...)
		}
		for _, document := range documents {
			var tree any
			start := max(0, strings.Index(document, "{")) // a line of the reserve begins with its checksum
			if name != databaseFile && json.Unmarshal([]byte(document[start:]), &tree) == nil {
				addMembers(traits, kind+": ", tree)
			}
		}
	}
	for _, trait := range query(t, root, `SELECT 'database version ' || user_version FROM pragma_user_version
		UNION SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL
		UNION SELECT 'the setting ' || name FROM settings`) {
		traits[trait] = true
	}
	return traits
}

func addMembers(traits map[string]bool, path string, tree any) {
	switch tree := tree.(type) {
	case map[string]any:
		for key, value := range tree {
			addMembers(traits, path+"."+key, value)
		}
	case []any:
		for _, value := range tree {
			addMembers(traits, path+"[]", value)
		}
	default:
		if strings.HasSuffix(path, "version") {
			traits[fmt.Sprintf("%s = %v", path, tree)] = true
		}
		traits[fmt.Sprintf("%s (%T)", path, tree)] = true
	}
}
