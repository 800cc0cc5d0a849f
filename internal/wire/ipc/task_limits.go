package ipc

import "github.com/host-authority/host-authority/internal/wire/refusal"

// MaxTaskTextBytes bounds a task's prompt, and its script.
const MaxTaskTextBytes = 64 << 10

// CheckTaskText refuses a prompt or a script that is too long, and says by how much.
func CheckTaskText(prompt, script string) error {
	if len(prompt) > MaxTaskTextBytes || len(script) > MaxTaskTextBytes {
		return refusal.TooLarge.Errorf("the prompt is %d bytes and the script %d; the limit for each is %d",
			len(prompt), len(script), MaxTaskTextBytes)
	}
	return nil
}
