package torture_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/torture/disk"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// edit is an owner's command that replaces or removes a file itself, since no RPC may.
type edit struct {
	args, input string
	// setUp runs once, with the authority serving.
	setUp func(*rig)
	// file is beneath the data directory.
	file string
	// repeated is what the command says if it fails only because it has been done.
	repeated string
	// review checks what else must hold, once the authority serves again.
	review func(r *rig, edited bool)
	// delicate is passed to sweep.
	delicate []string
}

// run reports whether the owner was told that the file is as they want it.
func (e edit) run(r *rig, fault disk.Fault) (acknowledged bool, trace disk.Trace) {
	cmd := r.Command("authority", strings.Fields(e.args)...)
	cmd.Stdin = strings.NewReader(e.input)
	program := expect.Must(r.disk.Start(cmd, &fault))
	code, output := program.Wait()
	return code == 0 || e.repeated != "" && strings.Contains(output, e.repeated), program.Trace()
}

// contents is what a power cut would leave of a file beneath the data directory.
func (r *rig) contents(file string) string {
	if found := r.durable()[path.Join(dataDir, file)]; found != nil {
		return string(found.Data)
	}
	return "no file"
}

func (e edit) newRig(t *testing.T) *rig {
	t.Parallel()
	r := newRig(t)
	enableTessie(t, r.Host)
	r.serve()
	expect.OK(r.t, r.addGroup())
	e.setUp(r)
	return r
}

func (e edit) sweep(t *testing.T) {
	r := e.newRig(t)
	r.save()
	before, after := r.contents(e.file), ""
	r.sweep(e.args, func(p plan) disk.Trace {
		r.serve()
		acknowledged, trace := e.run(r, p.fault)
		if p.ending == killThenCut {
			r.disk.Kill()
			if acknowledged, _ = e.run(r, disk.Fault{}); !acknowledged {
				r.t.Fatal("on a healthy disk the command fails")
			}
		}
		expect.OK(r.t, r.disk.CutPower(p.ending.loss()))
		now := strings.TrimRight(r.contents(e.file), " ") // on a full disk a policy is overwritten, and padded
		if p.fault.Step == 0 {
			after = now
		}
		if now != after && now != before || now == before && (acknowledged || p.fault.Step == 0) {
			r.t.Fatalf("the file holds %q; acknowledged: %t", now, acknowledged)
		}
		r.serve()
		e.review(r, now == after)
		return trace
	}, e.delicate...)
}

func TestRoles(t *testing.T) {
	t.Parallel()
	policy := path.Join(state.TessieDir, "policy.json")
	// No agent may learn of a role before the log has the policy that gives it.
	expectRole := func(r *rig, held bool) {
		response, _ := r.Agent.Policy(r.ctx(), &pb.PolicyRequest{Group: folder})
		if strings.Contains(response.GetDataJson(), `"control_chats":["family`) != held {
			r.t.Fatalf("the group is told %s", response.GetDataJson())
		}
		digest := fmt.Appendf(nil, `"%x"`, sha256.Sum256([]byte(r.contents(policy))))
		if log := r.durable()[path.Join(dataDir, state.AuthorityDir, "events-000000000001.jsonl")]; !bytes.Contains(log.Data, digest) {
			r.t.Fatal("a policy is in force and the log does not have it")
		}
	}
	t.Run("grant", edit{
		args: "policy grant family control", file: policy,
		setUp:  func(r *rig) { r.Run("policy", "grant", folder, "read") },
		review: expectRole,
	}.sweep)
	revoke := edit{
		args: "policy revoke family", file: policy,
		setUp:  func(r *rig) { r.Run("policy", "grant", folder, "control") },
		review: func(r *rig, revoked bool) { expectRole(r, !revoked) },
	}
	t.Run("revoke", revoke.sweep)
	t.Run("no room for the last sync", func(t *testing.T) {
		r := revoke.newRig(t)
		saved := r.save()
		_, trace := revoke.run(r, disk.Fault{})
		full := disk.Fault{Errno: syscall.ENOSPC}
		for _, op := range trace.Ops {
			if full.Counts(op) {
				full.Step++
			}
		}
		expect.OK(r.t, r.disk.Load(saved))
		acknowledged, trace := revoke.run(r, full)
		expect.Equal(t, trace.Struck.String(), "sync "+path.Join(dataDir, state.TessieDir))
		expect.Equal(t, acknowledged && !strings.Contains(r.contents(policy), folder), true)
		_, again := revoke.run(r, disk.Fault{})
		expect.Says(t, fmt.Sprint(again.Ops), "sync "+path.Join(dataDir, policy))
	})
}

func TestSecrets(t *testing.T) {
	t.Parallel()
	// Even half of a token begins with the marker.
	const marker, old, fresh = "tok3n", "tok3n-0123456789", "tok3n-abcdefghij"
	file := path.Join(state.AuthorityDir, "secret-maps")
	setOld := func(r *rig) { r.SetSecret("maps", old) }
	onlyInItsFile := func(r *rig, _ bool) {
		for name, found := range r.save() {
			isPrivate := name == path.Join(dataDir, file) && found.Mode == 0o600
			if bytes.Contains(found.Data, []byte(marker)) && !isPrivate {
				r.t.Fatalf("%s, with the mode %v, holds the secret", name, found.Mode)
			}
		}
	}
	store := path.Join(dataDir, state.AuthorityDir)
	t.Run("set", edit{
		args: "secret set maps", input: fresh, file: file, setUp: setOld,
		review: func(r *rig, edited bool) {
			if edited && r.contents(file) != fresh {
				r.t.Fatalf("the secret is %q", r.contents(file))
			}
			onlyInItsFile(r, edited)
		},
		delicate: []string{"rename " + store + "/*"},
	}.sweep)
	t.Run("killed and never repeated", func(t *testing.T) {
		t.Parallel()
		r, set := newRig(t), edit{args: "secret set maps", input: fresh}
		setOld(r)
		_, trace := set.run(r, disk.Fault{})
		rename := slices.IndexFunc(trace.Ops, func(op disk.Op) bool { return op.Name == "rename" })
		_, trace = set.run(r, disk.Fault{Step: rename + 1, Halt: true})
		expect.Equal(t, trace.Struck.Name, "rename")
		r.disk.Kill()
		r.serve()
		onlyInItsFile(r, false)
	})
	t.Run("remove", edit{
		args: "secret remove maps", file: file, repeated: "is not set", setUp: setOld, review: onlyInItsFile,
		delicate: []string{"sync " + store},
	}.sweep)
}
