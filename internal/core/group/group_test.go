package group_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestAFolderHasOneJIDAndAJIDOneFolder(t *testing.T) {
	c, _ := coretest.Open(t, coretest.Settings(t))
	first := coretest.AddGroup(t, c, "family", group.Trusted)
	expect.Equal(t, coretest.AddGroup(t, c, "family", group.Trusted).ID, first.ID)
	for _, g := range []group.Group{
		{Folder: "family", JID: "other", Tier: group.Trusted},
		{Folder: "FAMILY", JID: "other"},
		{Folder: "other", JID: first.JID},
		{Folder: "family", JID: first.JID, Tier: group.Main},
		{Folder: "Global", JID: "j"}, {Folder: "errors", JID: "j"}, {Folder: "../up", JID: "j"}, {Folder: "-a", JID: "j"},
		{Folder: strings.Repeat("a", 65), JID: "j"}, {JID: "j"},
		{Folder: "a"}, {Folder: "a", JID: "j\x1b"}, {Folder: "a", JID: " j"}, {Folder: "a", JID: "j", ContainerConfig: "[]"},
		{Folder: "a", JID: "j", ContainerConfig: strings.Repeat(`{"a":`, 33) + "1" + strings.Repeat("}", 33)},
	} {
		_, err := c.Groups.Add(g)
		expect.Refused(t, err, refusal.InvalidRequest)
	}
	expect.Equal(t, len(c.Groups.All()), 1)
}

func TestALargeImportIsWholeOrRefused(t *testing.T) {
	c, _ := coretest.Open(t, coretest.Settings(t))
	var groups []group.Group
	for i := range 40 {
		groups = append(groups, group.Group{Folder: fmt.Sprint("g", i), JID: fmt.Sprint("chat", i)})
	}
	obstacle := c.Stores.IPC().Join("g23")
	expect.OK(t, os.WriteFile(obstacle, nil, 0o600))
	expect.Says(t, c.Groups.Import(groups), obstacle)
	expect.Equal(t, len(c.Groups.All()), 0)

	expect.OK(t, os.Remove(obstacle), c.Groups.Import(groups))
	for _, pattern := range []string{c.Stores.IPC().Join("g*/input-maintenance"), c.Stores.Workspaces.Join("g*")} {
		made, err := filepath.Glob(pattern)
		expect.OK(t, err)
		expect.Equal(t, len(made), len(groups))
	}
}

func TestGroupsAndChatsSurviveARestart(t *testing.T) {
	config := coretest.Settings(t)
	c, shut := coretest.Open(t, config)
	coretest.AddGroup(t, c, "family", group.Trusted)
	_, err := c.Groups.Update("family", func(g *group.Group) { g.Tier, g.RequiresTrigger = group.Main, new(false) })
	kept := group.Chat{JID: "b", Name: "B", LastActivity: "2030-01-01T00:00:00.000Z"}
	expect.OK(t, err, c.Groups.ReportChats([]group.Chat{{JID: "a", LastActivity: kept.LastActivity}}, false), c.Groups.ReportChats([]group.Chat{kept}, true))
	expect.Refused(t, c.Groups.ReportChats([]group.Chat{{JID: "c", LastActivity: "yesterday"}}, true), refusal.InvalidRequest)
	shut()

	c, _ = coretest.Open(t, config)
	g := c.Groups.ByJID(coretest.JID("family"))
	expect.Equal(t, g.Tier, group.Main)
	expect.Equal(t, g.RequiresTrigger, new(false))
	chats, err := c.Groups.Chats()
	expect.OK(t, err)
	expect.Equal(t, chats, []group.Chat{kept})
	expect.Equal(t, len(coretest.Events(t, config, audit.Filter{Kind: audit.KindGroup, EffectsOnly: true})), 2)
}

func TestTheNextChatInAFolderInheritsNothing(t *testing.T) {
	c, _ := coretest.Open(t, coretest.Settings(t))
	old := coretest.AddGroup(t, c, "room", group.Trusted)
	left := []string{c.Stores.IPC().Join("room/tasks/a.json"), c.Stores.IPC().Join("room/input-default/b.json"), c.Stores.Workspaces.Join("room/c.odt")}
	for _, path := range left {
		expect.OK(t, os.WriteFile(path, nil, 0o600))
	}
	writtenBefore := time.Now()
	expect.OK(t, c.Groups.Remove("room"))
	_, err := c.Groups.Identify("room")
	expect.Refused(t, err, refusal.UnknownGroup)

	coretest.AddGroup(t, c, "room", group.Trusted)
	for _, path := range left {
		aside, _ := filepath.Glob(strings.Replace(path, "/room/", "/.removed/room.*/", 1))
		if _, err := os.Stat(path); err == nil || len(aside) != 1 {
			t.Errorf("%s was not set aside", path)
		}
	}
	identify := func(writtenAt time.Time, earlier *group.Group) error {
		call := gate.New(c, audit.KindTask, nil).Begin(gate.Request{Folder: "room", WrittenAt: writtenAt}, "test")
		call.Caller = earlier
		return call.Identify()
	}
	expect.Refused(t, identify(time.Now(), old), refusal.UnknownGroup)
	expect.Refused(t, identify(writtenBefore, nil), refusal.UnknownGroup)
	expect.OK(t, identify(time.Now().Add(4*time.Second), nil))
	expect.Refused(t, identify(time.Now().Add(time.Minute), nil), refusal.InvalidRequest)
}

func TestAddFollowsNoPlantedLink(t *testing.T) {
	c, _ := coretest.Open(t, coretest.Settings(t))
	outside := t.TempDir()
	expect.OK(t, os.Symlink(outside, c.Stores.IPC().Join("room")))
	_, err := c.Groups.Add(group.Group{Folder: "room", JID: "j"})
	expect.Refused(t, err, refusal.Storage)
	entries, err := os.ReadDir(outside)
	expect.OK(t, err)
	expect.Equal(t, len(entries)+len(c.Groups.All()), 0)
}
