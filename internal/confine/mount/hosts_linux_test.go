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
	r := newRig(t)
	byDescriptor := ro(r.root + "/missing")
	byDescriptor.ByDescriptor = true
	r.refuses(byDescriptor, advice)
	r.refuses(viewing(r.root+"/missing"), advice)
	r.refuses(ro(expect.WriteFile(t, r.root+"/file", "")+"/beneath"), advice)
}

func TestBlockedPatternsIgnoreCaseAndComposition(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.allow(strings.Replace(allowing(r.root, false), "[]", `["Privé"]`, 1))
	for _, name := range []string{".SSH", "Credentials", ".ſsh", "privé", "PRIVE\u0301"} {
		r.refuses(ro(expect.Mkdir(t, r.root+"/"+name)), "blocked pattern")
	}
	r.want(ro(expect.Mkdir(t, r.root+"/prive")), groupMounts, "prive /workspace/extra/x")
}

func TestMacOSRefusesAMountThatNeedsAMask(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.OS = "darwin"
	r.refuses(viewing(r.root+"/project"), "Docker Desktop")
	r.refuses(ro(r.root+"/project"), "Docker Desktop")
	site := expect.Mkdir(t, r.root+"/site")
	r.want(viewing(site), groupMounts-1, "site /workspace/project") // it gets no ipc-bridge
	expect.WriteFile(t, site+"/.env", "")
	r.refuses(viewing(site), "holds "+site+"/.env, which needs a mask")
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
