package mount_test

import (
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/confine/mount"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestAnUnresolvablePathGetsAdvice(t *testing.T) {
	t.Parallel()
	const advice = "name a path that the authority can resolve on this host"
	f := newFixture(t)
	byDescriptor := ro(f.root + "/missing")
	byDescriptor.ByDescriptor = true
	f.refuses(byDescriptor, advice)
	f.refuses(viewing(f.root+"/missing"), advice)
	f.refuses(ro(write(t, f.root+"/file", "")+"/beneath"), advice)
}

func TestBlockedPatternsIgnoreCaseAndComposition(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.allow(strings.Replace(allowing(f.root, false), "[]", `["Privé"]`, 1))
	for _, name := range []string{".SSH", "Credentials", ".ſsh", "privé", "PRIVE\u0301"} {
		f.refuses(ro(mkdir(t, f.root+"/"+name)), "blocked pattern")
	}
	f.want(ro(mkdir(t, f.root+"/prive")), groupMounts, "prive /workspace/extra/x")
}

func TestMacOSRefusesAMountThatNeedsAMask(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.OS = "darwin"
	f.refuses(viewing(f.root+"/project"), "Docker Desktop")
	f.refuses(ro(f.root+"/project"), "Docker Desktop")
	site := mkdir(t, f.root+"/site")
	f.want(viewing(site), groupMounts-1, "site /workspace/project") // it gets no ipc-bridge
	write(t, site+"/.env", "")
	f.refuses(viewing(site), "holds "+site+"/.env, which needs a mask")
}

func TestPodmanArguments(t *testing.T) {
	t.Parallel()
	plan := mount.Plan{User: "1234:99", Environment: map[string]string{"TZ": "UTC"}, Mounts: []mount.Mount{
		{Source: "/a,b", Target: "/x"}, {Source: "/c", Target: "/x/y", Writable: true},
	}}
	const start, end = "--security-opt label=disable --http-proxy=false ",
		` --mount type=bind,"source=/a,b",target=/x,readonly,bind-nonrecursive --mount type=bind,source=/c,target=/x/y --env TZ=UTC`
	expect.Equal(t, strings.Join(plan.PodmanArguments(), " "), start+"--userns keep-id --user 1234:99"+end)
	plan.User = "0:0"
	expect.Equal(t, strings.Join(plan.PodmanArguments(), " "), start+"--user 0:0"+end)
}
