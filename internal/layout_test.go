package internal

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

const module = "github.com/host-authority/host-authority/"

// A package imports only from its own layer and the layers before it.
var layers = [][]string{
	{"base"}, {"wire"}, {"core"}, {"upstream"}, {"confine"}, {"power"}, {"workflow"},
	{"server", "bridge", "agent", "importer", "runner", "cli"}, {"dev"},
}

func layerOf(t *testing.T, path string) int {
	top, _, _ := strings.Cut(strings.TrimPrefix(path, module+"internal/"), "/")
	layer := slices.IndexFunc(layers, func(tops []string) bool { return slices.Contains(tops, top) })
	if layer < 0 {
		t.Fatalf("%s is in no layer", path)
	}
	return layer
}

func goList(t *testing.T, args ...string) []string {
	output, err := exec.Command("go", append([]string{"list"}, args...)...).Output()
	expect.OK(t, err)
	return strings.Split(strings.TrimSpace(string(output)), "\n")
}

func TestImportsGoOneWay(t *testing.T) {
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		paths := strings.Fields(line)
		for _, imported := range paths[1:] {
			if strings.HasPrefix(imported, module+"internal/") && layerOf(t, imported) > layerOf(t, paths[0]) {
				t.Errorf("%s imports %s, from a later layer", paths[0], imported)
			}
		}
	}
}

func TestTheBridgeAndTheContainerSideLinkNoStore(t *testing.T) {
	linked := goList(t, "-deps", module+"cmd/ipc-bridge")
	expect.Says(t, strings.Join(linked, " "), module+"internal/bridge", module+"internal/agent")
	for _, path := range linked {
		inner := strings.TrimPrefix(path, module+"internal/")
		isCore := strings.HasPrefix(inner, "core") && inner != "core/settings"
		if isCore || strings.HasPrefix(inner, "power/") || strings.Contains(path, "sqlite") {
			t.Errorf("ipc-bridge links %s, which opens a store", path)
		}
	}
}
