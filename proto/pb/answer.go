package pb

// PartBytes is what each message of an answer counts for besides its body, so that many small parts are bounded too.
const PartBytes = 256

// maxAnswerBytes bounds an answer when the host asks for no less.
const maxAnswerBytes = 32 << 20

// AnswerBound gives the size at which a call starts no further message, for a request's answer_bytes.
func AnswerBound(asked uint64) int {
	if asked == 0 {
		return maxAnswerBytes
	}
	return int(min(asked, maxAnswerBytes))
}
