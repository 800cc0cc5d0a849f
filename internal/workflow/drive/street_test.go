package drive

import (
	"testing"

	"github.com/host-authority/host-authority/internal/upstream/google"
)

func TestALinkOrARoomIsNoLocation(t *testing.T) {
	const same = "the same"
	for location, want := range map[string]string{
		"9 Mill Rd, Elgin":                         same,
		"9 Mill Rd Elgin TX 78621":                 same,
		"Café Central, Herrengasse 14, 1010 Wien":  same,
		"Golden Gate Park, San Francisco, CA, USA": same,
		"120 Meeting Street, Charleston":           same,
		"10 Downing Street, London SW1A 2AA":       same,
		"Unit 4/12 Smith St, Fitzroy":              same,
		"〒100-0005 東京都千代田区丸の内1丁目9":                 same,

		"Room 4.12, 9 Mill Rd, Elgin":               "9 Mill Rd, Elgin",
		"https://zoom.us/j/123; 9 Mill Rd,\nElgin":  "9 Mill Rd, Elgin",
		"9 Mill Rd, Elgin, Everest, east wing 2":    "9 Mill Rd, Elgin",
		"Clinic, 9 Mill Rd, Elgin, +1 512 555 0100": "Clinic, 9 Mill Rd, Elgin",

		"": "", "Office": "", "9 Mill Rd": "", "Microsoft Teams Meeting": "", "meet.google.com/abc-defg-hij": "",
		"https://us02web.zoom.us/j/81234567890?pwd=1, Passcode: 4411": "", "Zoom, Meeting ID: 812 3456 7890": "",
		"Room 4, Building 2, 3rd floor": "", "Conference Room B, Level 7": "", "Main Boardroom, Floor 12": "",
		"HQ-2-Denali (8), HQ-3-K2 (10)": "", "Everest, east wing 2": "", "+1 512-555-0100,,4411#": "",
		"Call 512 555 0100 at 3 sharp": "", "Raum 2.04, Building C": "",
	} {
		if want == same {
			want = location
		}
		event := google.Event{
			Location:  location,
			Attendees: []google.Person{{Name: "Everest, east wing 2", Resource: true}},
		}
		if got := streetLocation(event); got != want {
			t.Errorf("%q: got %q, want %q", location, got, want)
		}
	}
}
