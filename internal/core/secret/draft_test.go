package secret

import (
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func newStore(t *testing.T) Store {
	dir, err := heldfs.Ensure(t.TempDir())
	expect.OK(t, err)
	t.Cleanup(dir.Close)
	return In(dir)
}

func TestRemovingASecretRemovesTheCopyThatAnInterruptedSetLeft(t *testing.T) {
	s := newStore(t)
	expect.OK(t, s.Set(Maps, "old"), os.WriteFile(s.dir.Join(draftFile), []byte("new"), 0o600), s.Remove(Maps))
	left, err := s.dir.Names()
	expect.OK(t, err)
	expect.Equal(t, left, []string{draftLock})
}

func TestSecretsThatAreSetAtOnceKeepTheirOwnValues(t *testing.T) {
	s := newStore(t)
	var setting sync.WaitGroup
	for _, name := range []Name{Tessie, Maps} {
		setting.Go(func() {
			for length := range 20 {
				value := settings.Secret(strings.Repeat(string(name), length+1))
				err := s.Set(name, value)
				if stored, _ := s.Get(name); err != nil || stored != value {
					t.Errorf("the secret %s is %q: %v", name, string(stored), err)
				}
			}
		})
	}
	setting.Wait()
}
