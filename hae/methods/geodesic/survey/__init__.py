"""The second paper's measures, applied to this method: does the generator agree with the ball?"""
