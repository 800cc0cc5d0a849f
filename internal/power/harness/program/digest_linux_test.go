package program

import (
	"crypto/sha256"
	"encoding/hex"
	"os"
	"testing"

	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

// Registries and rules store digests, so another value here would lapse them all.
func TestHowADigestIsComputedStaysTheSame(t *testing.T) {
	t.Parallel()
	dir := hostpath.Real(t.TempDir()) + "/tree"
	expect.OK(t, os.Mkdir(dir, 0o700), os.WriteFile(dir+"/file", []byte("text"), 0o600), os.Symlink("file", dir+"/link"))
	ofTree, _ := hex.DecodeString("98cec56cebc76a633f19a30635716d9894dadd4736f127682a98eb73895e8881")
	got, err := DigestTree(dir)
	expect.OK(t, err)
	expect.Equal(t, [sha256.Size]byte(got), sha256.Sum256(append([]byte(dir+"\x00"), ofTree...)))
}
