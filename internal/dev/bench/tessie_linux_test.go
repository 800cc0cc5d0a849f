package bench

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const red = "/" + simulator.OwnedVIN

type gatewayAddress struct{ URL, Key, Proxy string }

// serveSimulator runs in a process of its own, so that a floor's requests cross
// between processes as ours do. Its arguments are the number of cars, and
// whether the vehicle list changes between requests.
func serveSimulator(args []string) error {
	sim, err := simulator.Start()
	cars, countErr := strconv.Atoi(args[0])
	if err != nil || countErr != nil {
		return errors.Join(err, countErr)
	}
	sim.SetCars(cars)
	if args[1] == "true" {
		sim.Intercept(func(request simulator.Request) *simulator.Fault {
			if request.Path == "/vehicles" {
				sim.Edit(simulator.OwnedVIN, func(c *simulator.Car) { c.Updated = c.Updated.Add(time.Millisecond) })
			}
			return nil
		})
	}
	address, err := json.Marshal(gatewayAddress{URL: sim.OneCLI().URL, Key: string(sim.OneCLI().APIKey), Proxy: sim.ProxyAddr()})
	if err != nil {
		return err
	}
	fmt.Printf("%s\n", address)
	select {}
}

// withCars points the host at a simulator, and returns a way to make the floor's requests.
func (r *rig) withCars(cars int, moving bool) (request func(method, path string) func()) {
	var gateway gatewayAddress
	expect.OK(r.b, json.Unmarshal(r.play("simulator", strconv.Itoa(cars), strconv.FormatBool(moving)), &gateway))
	r.OneCLI = settings.OneCLI{URL: gateway.URL, APIKey: settings.Secret(gateway.Key), Agent: simulator.Agent}

	lookup, err := http.NewRequest(http.MethodGet, gateway.URL+"/api/container-config?agent="+simulator.Agent, nil)
	expect.OK(r.b, err)
	lookup.Header.Set("Authorization", "Bearer "+gateway.Key)
	response, err := http.DefaultClient.Do(lookup)
	expect.OK(r.b, err)
	var route struct {
		Env map[string]string `json:"env"`
		CA  string            `json:"caCertificate"`
	}
	expect.OK(r.b, json.UnmarshalRead(response.Body, &route), response.Body.Close())
	proxy, err := url.Parse(route.Env["HTTPS_PROXY"])
	expect.OK(r.b, err)
	proxy.Host = gateway.Proxy
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(route.CA))
	client := &http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(proxy), TLSClientConfig: &tls.Config{RootCAs: roots}, DisableCompression: true}}

	return func(method, path string) func() {
		return func() {
			request, err := http.NewRequest(method, "https://api.tessie.com"+path, nil)
			expect.OK(r.b, err)
			response, err := client.Do(request)
			expect.OK(r.b, err)
			_, err = io.Copy(io.Discard, response.Body)
			expect.OK(r.b, err, response.Body.Close())
			if response.StatusCode != http.StatusOK {
				r.b.Fatal(response.Status)
			}
		}
	}
}

func (r *rig) request(folder string, v ipc.Vehicle) func() (proto.Message, error) {
	return func() (proto.Message, error) {
		return r.Agent.Request(r.b.Context(), &pb.RequestRequest{
			Group: folder, RequestId: ipc.NewID(), Method: v.Method, Path: v.Path, Query: v.Query, Confirmation: v.Confirmation,
		})
	}
}

func (r *rig) vehicle(folder string, v ipc.Vehicle) func() {
	request := r.request(folder, v)
	return func() {
		if response, err := request(); err != nil || response.(*pb.RequestResponse).GetStatus() != http.StatusOK {
			r.b.Fatal(response, err)
		}
	}
}

var (
	readState = ipc.Vehicle{Method: "GET", Path: red + "/state"}
	lock      = ipc.Vehicle{Method: "POST", Path: red + "/command/lock", Confirmation: new("Red:lock")}

	vehicleNames = ipc.Vehicle{Method: "GET", Path: "/vehicles", Query: map[string]string{"view": "names"}}
)

func BenchmarkStateRead(b *testing.B) {
	for _, c := range []struct {
		folder string
		cars   int
		moving bool
	}{{"owner", 1, false}, {"read", 1, false}, {"owner", 100 * *scale, false}, {"read", 100 * *scale, false}, {"read", 1, true}, {"read", 100 * *scale, true}} {
		name := fmt.Sprintf("%s role, fleet of %d", c.folder, c.cars)
		if c.moving {
			name += " that changes each time"
		}
		b.Run(name, func(b *testing.B) {
			r := newRig(b)
			request := r.withCars(c.cars, c.moving)
			r.start()
			compareWithCall(b, "State read, "+name, r.vehicle(c.folder, readState), request("GET", "/vehicles"), r.healthCheck)
		})
	}
}

func BenchmarkStateReadByFile(b *testing.B) {
	r := newRig(b)
	request := r.withCars(1, false)
	r.start()
	compare(b, "State read by task file", r.byFile("owner", readState), r.echo(), r.healthCheck, request("GET", "/vehicles"))
}

// journalFiles returns the floor of an intent and its receipt, each synced with its directory.
func (r *rig) journalFiles() func() {
	dir, err := os.Open(r.b.TempDir())
	expect.OK(r.b, err)
	r.b.Cleanup(func() { _ = dir.Close() })
	write := func(path string) {
		file, err := os.Create(path)
		expect.OK(r.b, err)
		_, err = file.Write(make([]byte, 200))
		expect.OK(r.b, err, file.Sync(), file.Close())
	}
	return func() {
		path := filepath.Join(dir.Name(), ipc.NewID())
		write(path)
		expect.OK(r.b, dir.Sync())
		write(path + ".new")
		expect.OK(r.b, os.Rename(path+".new", path), dir.Sync())
	}
}

func BenchmarkControl(b *testing.B) {
	for _, byFile := range []bool{false, true} {
		b.Run(fmt.Sprint("by file ", byFile), func(b *testing.B) {
			r := newRig(b)
			request := r.withCars(1, false)
			for i := range 1000 * *scale {
				expect.OK(b, os.WriteFile(fmt.Sprintf("%s/tessie-authority/command-%064x.json", r.DataDir, i), nil, 0o600))
			}
			unix.Sync()
			r.start()
			floor := []func(){request("GET", "/vehicles"), r.appendAndSync(), r.journalFiles(), request("POST", lock.Path)}
			if byFile {
				compare(b, "Control by task file", r.byFile("owner", lock), append(floor, r.durableEcho(), r.healthCheck)...)
			} else {
				compare(b, "Control", r.vehicle("owner", lock), floor...)
			}
		})
	}
}

// BenchmarkDistantTessie times what an agent waits for when it names no vehicle.
// A new connection waits two more round trips, as TCP and TLS 1.3 would.
func BenchmarkDistantTessie(b *testing.B) {
	const roundTrip = 200 * time.Millisecond
	delay := func(trips time.Duration) simulator.Interceptor {
		return func(simulator.Request) *simulator.Fault {
			time.Sleep(trips * roundTrip)
			return nil
		}
	}
	nonArchived := `{"schema_version":2,"vehicle_selection":"non_archived","owner_chats":["owner@chat.test"],
		"control_chats":[],"read_chats":["read@chat.test"],"vehicles":[],"default_vehicle":null,"low_battery_percent":null}`
	for _, c := range []struct {
		name       string
		withTessie func(*testbed.Host) *simulator.Simulator
		policy     string
	}{
		{"onecli, explicit", (*testbed.Host).WithTessie, testbed.Policy},
		{"onecli, non_archived", (*testbed.Host).WithTessie, nonArchived},
		{"direct, explicit", (*testbed.Host).WithDirectTessie, testbed.Policy},
		{"direct, non_archived", (*testbed.Host).WithDirectTessie, nonArchived},
	} {
		b.Run(c.name, func(b *testing.B) {
			r := newRig(b)
			sim := c.withTessie(r.Host)
			sim.SetCars(1)
			r.InstallPolicy(c.policy)
			r.start()
			sim.Intercept(delay(1))
			sim.InterceptConnect(delay(2))
			tool := r.mcp(r.agent("owner", "mcp"))
			asked := []string{"read state", "read battery", "control lock"}
			byCommand, byTool, reconnecting := make([]samples, len(asked)), make([]samples, len(asked)), samples{}
			for b.Loop() {
				sim.CloseTunnels()
				reconnecting.time(func() { tool("read_state", "{}") })
				for i, words := range asked {
					byCommand[i].time(func() { r.output(r.agent("owner", strings.Fields(words)...)) })
					byTool[i].time(func() { tool(strings.Replace(words, " ", "_", 1), "{}") })
				}
			}
			for i, words := range asked {
				figure(fmt.Sprintf("Tessie 200 ms away (%s): %s, by command and MCP", c.name, words),
					"%.0f and %.0f ms", byCommand[i].ms(50), byTool[i].ms(50))
			}
			figure(fmt.Sprintf("Tessie 200 ms away (%s): read state over a new connection", c.name), "%.0f ms", reconnecting.ms(50))
		})
	}
}
